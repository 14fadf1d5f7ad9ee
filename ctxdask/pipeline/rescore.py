"""Rescoring each block's detections."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from ctxdask.core.boxes import boxes_of_image
from ctxdask.execution.runner import Runner
from ctxdask.pipeline.block import ImageBlock
from ctxdask.pipeline.block_stage import BlockResult, DerivedStage
from ctxdask.pipeline.dataset import BlockedDataset
from ctxdask.pipeline.models import StoredModel
from ctxdask.rescoring.model import Rescorer, rescore_every_box
from ctxdask.store import schema
from ctxdask.store.ragged import box_columns


@lru_cache(maxsize=2)
def load_rescorer(model: StoredModel) -> Rescorer:
    return Rescorer(model.load())


def _rescore_block(
    model: StoredModel, labels: Sequence[str], rename: Mapping[str, str], block: ImageBlock
) -> dict[str, BlockResult]:
    rescorer = load_rescorer(model)
    detections = block.boxes("detections", labels, rename)
    rescorer.check_scores(detections.score)
    scenes = dict(zip(block.usable, block.scenes(rescorer.layers, block.usable), strict=True))
    scores, parts = np.zeros(len(detections)), np.zeros((len(detections), len(rescorer.parts)), np.float32)
    for slot, start in zip(*np.unique(detections.image, return_index=True), strict=True):
        boxes = boxes_of_image(detections, slot)
        rows = slice(start, start + len(boxes))
        scores[rows], parts[rows] = rescore_every_box(rescorer, scenes.get(slot), boxes)
    columns = [
        *box_columns(replace(detections, score=scores), labels, len(block.names)),
        *schema.fill(schema.RESCORED.columns, detector_score=detections.score, contribution=parts),
    ]
    return {schema.RESCORED.source: BlockResult(columns)}


def rescore_blocks(
    runner: Runner, dataset: BlockedDataset, model: StoredModel, labels: Sequence[str]
) -> None:
    """Rescore the detections of `labels`, which begin with the model's."""
    rename = dataset.part.rename
    DerivedStage(
        "rescoring",
        reads=["detections", *model.about["layers"]],
        writes={schema.RESCORED.source: {"model": model.identity}},
        settings=lambda _: (model.identity, labels, rename),
        function=lambda _: partial(_rescore_block, model, labels, rename),
    ).run(runner, dataset)
