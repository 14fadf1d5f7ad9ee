"""Rescoring and refining each block's detections."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from ctxdask.core.boxes import Boxes, boxes_of_image
from ctxdask.pipeline.block import ImageBlock, in_batches
from ctxdask.pipeline.block_stage import BlockResult, DerivedStage
from ctxdask.pipeline.models import StoredModel
from ctxdask.rescoring.model import Rescorer, rescore_every_box
from ctxdask.rescoring.refinement.model import Refined, Refiner
from ctxdask.store import schema
from ctxdask.store.ragged import box_columns


@lru_cache(maxsize=2)
def load_rescorer(model: StoredModel) -> Rescorer:
    return Rescorer(model.load())


def _rescore_block(
    model: StoredModel, only_labels: Sequence[str] | None, rename: Mapping[str, str], refines: bool,
    block: ImageBlock,
) -> dict[str, BlockResult]:  # fmt: skip
    rescorer, labels = load_rescorer(model), model.about["labels"]
    refiner = Refiner(model.load(), rescorer) if refines else None
    met = {rename.get(label, label) for label in set(block.read("detections", ["label"])["label"].tolist())}
    labels = [*labels, *sorted(met.intersection(only_labels or met).difference(labels))]
    detections = block.boxes("detections", labels, rename)
    rescorer.check_scores(detections.score)
    scores, parts = np.zeros(len(detections)), np.zeros((len(detections), len(rescorer.parts)), np.float32)
    refined, edges = [], np.searchsorted(detections.image, np.arange(block.slots + 1)).tolist()
    for slots in in_batches(block.live):
        usable = [slot for slot in slots if slot not in block.errors]
        scenes = dict(zip(usable, block.scenes(rescorer.layers, usable), strict=True))
        for slot in slots:
            boxes, rows = boxes_of_image(detections, slot), slice(edges[slot], edges[slot + 1])
            if refiner:
                result = refiner.refine(scenes.get(slot), boxes)
                scores[rows], parts[rows] = result.scores, result.parts
                mended = replace(result.boxes, image=result.boxes.image + slot)
                refined.append((mended, *provenance(boxes, result)))
            else:
                scores[rows], parts[rows] = rescore_every_box(rescorer, scenes.get(slot), boxes)
    columns = [
        *box_columns(replace(detections, score=scores), labels, block.slots),
        *schema.fill(schema.RESCORED.columns, detector_score=detections.score, contribution=parts),
    ]
    results = {schema.RESCORED.source: BlockResult(columns)}
    if refiner:
        tables, *own = zip(*refined, strict=True)
        columns = [
            *box_columns(Boxes.join(tables), labels, block.slots),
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


def rescoring_stage(
    model: StoredModel, only_labels: Sequence[str] | None, rename: Mapping[str, str], refines: bool
) -> DerivedStage:
    """Rescore, and perhaps refine, the detections; with `only_labels`, those of no other label."""
    tables = [schema.RESCORED, *[schema.REFINED] * refines]
    return DerivedStage(
        "rescoring",
        reads=["detections", *model.about["layers"]],
        writes={table.source: {"model": model.identity} for table in tables},
        settings=lambda _: (model.identity, only_labels, rename),
        function=lambda _: partial(_rescore_block, model, only_labels, rename, refines),
    )
