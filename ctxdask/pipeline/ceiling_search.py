"""The deep search across workers: images are opened in falling order of ceiling, until none can enter."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ctxdask.core.boxes import Boxes, boxes_of_image
from ctxdask.execution.runner import Runner
from ctxdask.fewshot.model import Searcher
from ctxdask.fewshot.summary import SUMMARY_BYTES, SUMMARY_LAYER
from ctxdask.fewshot.top_k import top_boxes
from ctxdask.pipeline.block import ImageBlock
from ctxdask.pipeline.models import StoredModel
from ctxdask.pipeline.searchers import boxes_per_image, load_searcher

_FIRST_BATCH = 16
_TASKS_PER_ROUND = 64
_IMAGES_PER_TASK = 8  # or more, to keep to that number of tasks

_Request = tuple[ImageBlock, list[int], np.ndarray, Boxes]  # slots, the labels wanted of each, judged boxes


@dataclass(frozen=True)
class Survivors:
    """What some blocks hold of the top."""

    boxes: Boxes  # every box that reaches its label's floor, sorted by image
    floors: list[float | None]  # each label's k-th score; None if it has fewer boxes
    opened: np.ndarray  # by image, how many labels it was opened for


def _searcher(model: StoredModel) -> Searcher:
    searcher = load_searcher(model)
    assert isinstance(searcher, Searcher)
    return searcher


def _ceilings(model: StoredModel, block: ImageBlock) -> np.ndarray:
    return _searcher(model).ceilings(
        np.reshape(block.layer(SUMMARY_LAYER, block.usable), (-1, SUMMARY_BYTES))
    )


def _floors(boxes: Boxes, labels: int, top: int) -> np.ndarray:
    scores = (np.sort(boxes.score[boxes.label == label]) for label in range(labels))
    return np.array([own[-top] if len(own) >= top else -np.inf for own in scores])


def _best(tables: Sequence[Boxes], labels: int, top: int) -> Boxes:
    """Each label's `top` boxes, and any that tie with the last."""
    boxes = Boxes.join(tables)
    return boxes[boxes.score >= _floors(boxes, labels, top)[boxes.label]]


def _open(model: StoredModel, per_image: int | None, top: int, requests: Sequence[_Request]) -> Boxes:
    searcher, tables = _searcher(model), []
    most = boxes_per_image(searcher, per_image)
    for block, slots, wanted, judged in requests:
        for slot, scene, labels in zip(
            slots, block.scenes(model.about["layers"], slots), wanted, strict=True
        ):
            found = searcher.detect(scene, np.flatnonzero(labels), most, boxes_of_image(judged, slot))
            tables.append(block.to_global(replace(found, image=found.image + slot)))
    return _best(tables, len(model.about["labels"]), top)


def search_by_ceiling(
    runner: Runner, blocks: Sequence[ImageBlock], n_images: int, model: StoredModel, per_image: int | None,
    top: int, judged: Boxes,
) -> Survivors:  # fmt: skip
    labels = len(model.about["labels"])
    ceilings, homes = np.full((n_images, labels), -np.inf), np.zeros((n_images, 2), np.int32)
    work = {number: partial(_ceilings, model, block) for number, block in enumerate(blocks)}
    for number, values in runner.run_tasks("ceilings", work).items():
        slots = blocks[number].usable
        positions = blocks[number].positions[slots]
        ceilings[positions], homes[positions, 0], homes[positions, 1] = values, number, slots
    kept, opened = [Boxes.of()], np.zeros(n_images, np.int32)

    def open_images(images: np.ndarray, wanted: np.ndarray) -> Boxes:
        opened[images] += wanted.sum(axis=1)
        pieces = min(-(-len(images) // _IMAGES_PER_TASK), _TASKS_PER_ROUND)
        tasks: dict[int, partial[Boxes]] = {}
        for rows in np.array_split(np.argsort(homes[images, 0], kind="stable"), pieces):
            numbers, slots = homes[images[rows]].T
            requests = [
                (
                    blocks[n],
                    slots[numbers == n].tolist(),
                    wanted[rows[numbers == n]],
                    blocks[n].to_local(judged),
                )
                for n in np.unique(numbers)
            ]
            tasks[len(tasks)] = partial(_open, model, per_image, top, requests)
        found = Boxes.join(list(runner.run_tasks("opening images", tasks).values()))
        kept[0] = _best([kept[0], found], labels, top)
        return found

    top_boxes(ceilings, open_images, top, batch=_FIRST_BATCH)
    floors = [float(floor) if floor > -np.inf else None for floor in _floors(kept[0], labels, top)]
    return Survivors(kept[0][np.argsort(kept[0].image, kind="stable")], floors, opened)
