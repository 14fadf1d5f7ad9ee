"""Rescoring and refining each block's detections."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from ctxdask.core.boxes import Boxes, boxes_of_image
from ctxdask.execution.runner import Runner
from ctxdask.pipeline.block import ImageBlock
from ctxdask.pipeline.block_stage import BlockResult, DerivedStage
from ctxdask.pipeline.dataset import BlockedDataset
from ctxdask.pipeline.models import StoredModel
from ctxdask.rescoring.model import Rescorer, rescore_every_box
from ctxdask.rescoring.refinement.model import Refined, Refiner
from ctxdask.store import schema
from ctxdask.store.ragged import box_columns


@lru_cache(maxsize=2)
def load_rescorer(model: StoredModel) -> Rescorer:
    return Rescorer(model.load())


def _rescore_block(
    model: StoredModel, labels: Sequence[str], rename: Mapping[str, str], refines: bool, block: ImageBlock
) -> dict[str, BlockResult]:
    rescorer = load_rescorer(model)
    refiner = Refiner(model.load(), rescorer) if refines else None
    detections = block.boxes("detections", labels, rename)
    rescorer.check_scores(detections.score)
    scenes = dict(zip(block.usable, block.scenes(rescorer.layers, block.usable), strict=True))
    scores, parts = np.zeros(len(detections)), np.zeros((len(detections), len(rescorer.parts)), np.float32)
    refined = []
    for slot in block.live:
        boxes, rows = (
            boxes_of_image(detections, slot),
            slice(*np.searchsorted(detections.image, [slot, slot + 1])),
        )
        if refiner:
            result = refiner.refine(scenes.get(slot), boxes)
            scores[rows], parts[rows] = result.scores, result.parts
            refined.append(
                (replace(result.boxes, image=result.boxes.image + slot), *provenance(boxes, result))
            )
        else:
            scores[rows], parts[rows] = rescore_every_box(rescorer, scenes.get(slot), boxes)
    columns = [
        *box_columns(replace(detections, score=scores), labels, len(block.names)),
        *schema.fill(schema.RESCORED.columns, detector_score=detections.score, contribution=parts),
    ]
    results = {schema.RESCORED.source: BlockResult(columns)}
    if refiner:
        tables, *own = zip(*refined, strict=True)
        columns = [
            *box_columns(Boxes.join(tables), labels, len(block.names)),
            *zip(schema.REFINED.columns, map(np.concatenate, own), strict=True),
        ]
        results[schema.REFINED.source] = BlockResult(columns)
    return results


def provenance(detections: Boxes, refined: Refined) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The columns of `schema.REFINED` for one image."""
    source = refined.source
    same = (np.vstack([detections.box, np.zeros(4)])[source] == refined.boxes.box).all(axis=1)
    change = np.where(source < 0, "added", np.where(same, "kept", "moved")).astype(object)
    place = np.argsort(replace(detections, score=refined.scores).ranking())
    return change, np.append(place, -1)[source].astype(np.int32), np.append(detections.score, np.nan)[source]


def rescore_blocks(
    runner: Runner, dataset: BlockedDataset, model: StoredModel, labels: Sequence[str], refines: bool
) -> None:
    """Rescore, and perhaps refine, the detections of `labels`, which begin with the model's."""
    rename, tables = dataset.part.rename, [schema.RESCORED, *[schema.REFINED] * refines]
    DerivedStage(
        "rescoring",
        reads=["detections", *model.about["layers"]],
        writes={table.source: {"model": model.identity} for table in tables},
        settings=lambda _: (model.identity, labels, rename),
        function=lambda _: partial(_rescore_block, model, labels, rename, refines),
    ).run(runner, dataset)
