"""Rescoring each block's detections."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from ctxdask.rescoring.every_box import rescore_every_box
from ctxdask.rescoring.model import Rescorer
from ctxdask.stages.block import ImageBlock
from ctxdask.stages.inventory import Collection
from ctxdask.stages.models import StoredModel
from ctxdask.stages.runner import BlockStage, Runner
from ctxdask.store import schema
from ctxdask.store.group import Mark, fingerprint
from ctxdask.store.tables import box_columns, boxes_of_image


@lru_cache(maxsize=2)
def load_rescorer(model: StoredModel) -> Rescorer:
    return Rescorer(model.load())


def _rescore_block(
    block: ImageBlock, key: str, model: StoredModel, labels: Sequence[str], rename: Mapping[str, str]
) -> dict[str, Mark]:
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
        *schema.fill(schema.EXPLANATION, detector_score=detections.score, contribution=parts),
    ]
    return {"scored": block.store.group("scored").write(block.number, key, columns)}


def rescore_blocks(runner: Runner, collection: Collection, model: StoredModel, labels: Sequence[str]) -> None:
    """Rescore the detections of `labels`, which begin with the model's."""
    rename = collection.part.rename

    def key(group: str, number: int) -> str:
        inputs = collection.keys(["detections", *model.about["layers"]], number)
        return fingerprint(model.identity, labels, rename, collection.blocks[number].state, inputs)

    collection.marks |= runner.run_blocks(
        BlockStage(
            "rescoring",
            collection.store,
            {"scored": {"model": model.identity}},
            collection.counts,
            key,
            lambda number, _: partial(
                _rescore_block, collection.blocks[number], key("scored", number), model, labels, rename
            ),
        )
    )
