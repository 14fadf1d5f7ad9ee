"""The deep search across workers: images are opened in falling order of ceiling, until none can enter.

The client sees only a shortlist of the highest ceilings, and asks for the next if that runs out.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from ctxdask.core.boxes import Boxes, boxes_of_image
from ctxdask.execution.partitioned import ROWS_PER_IMAGE, Partitioned
from ctxdask.execution.sorting import Table, concatenate, take
from ctxdask.fewshot.model import Searcher
from ctxdask.fewshot.summary import SUMMARY_BYTES, SUMMARY_LAYER
from ctxdask.fewshot.top_k import top_boxes
from ctxdask.pipeline.block import ImageBlock
from ctxdask.pipeline.models import StoredModel
from ctxdask.pipeline.searchers import boxes_per_image, load_searcher
from ctxdask.store.arrays import CAPACITY

SHORTLIST = 1 << 16  # pairs of an image and a label
_FEWEST_SHORTLISTED = 64  # of each label
_CEILING_ROWS = 8 * ROWS_PER_IMAGE  # what an image's ceilings cost, beside reading a row
_FIRST_BATCH = 16
_TASKS_PER_ROUND = 64
_IMAGES_PER_TASK = 8  # or more, to keep to that number of tasks

# Here an image's number is its block's times `CAPACITY`, plus its slot.
_Request = tuple[ImageBlock, list[int], np.ndarray, Boxes]  # slots, the labels wanted of each, judged boxes


@dataclass
class Survivors:
    """What some blocks hold of the top."""

    floors: np.ndarray  # each label's k-th score so far; -inf if it has fewer boxes
    boxes: Boxes = field(default_factory=Boxes.of)  # every box that reaches its label's floor
    opened: dict[int, np.ndarray] = field(default_factory=dict)  # by block and slot: for how many labels

    def of(self, block: ImageBlock) -> Boxes:
        own = self.boxes[self.boxes.image // CAPACITY == block.number]
        return replace(own, image=own.image % CAPACITY)


def _searcher(model: StoredModel) -> Searcher:
    searcher = load_searcher(model)
    assert isinstance(searcher, Searcher)
    return searcher


def _highest(pairs: Table, count: int) -> Table:
    """Each label's `count` highest ceilings, and any that tie with the last."""
    pairs = take(pairs, np.lexsort((-pairs["ceiling"], pairs["label"])))
    starts, stops = (np.searchsorted(pairs["label"], pairs["label"], side) for side in ("left", "right"))  # type: ignore
    return take(pairs, pairs["ceiling"] >= pairs["ceiling"][np.minimum(starts + count, stops) - 1])


def _shortlist(
    model: StoredModel, floors: np.ndarray, below: np.ndarray, count: int, blocks: Sequence[ImageBlock]
) -> Table:
    tables: list[Table] = []
    for block in blocks:
        summaries = np.reshape(block.layer(SUMMARY_LAYER, slots := block.usable), (-1, SUMMARY_BYTES))
        ceilings = _searcher(model).ceilings(summaries)
        row, label = np.nonzero((ceilings >= floors) & (ceilings < below) & (ceilings > -np.inf))
        image = block.number * CAPACITY + np.array(slots, np.int32)[row]
        own: Table = {"image": image, "label": label, "ceiling": ceilings[row, label]}
        tables = [_highest(concatenate([*tables, own]), count)]
    return tables[0]


def _floors(boxes: Boxes, labels: int, top: int) -> np.ndarray:
    scores = (np.sort(boxes.score[boxes.label == label]) for label in range(labels))
    return np.array([own[-top] if len(own) >= top else -np.inf for own in scores])


def _open(model: StoredModel, per_image: int | None, top: int, requests: Sequence[_Request]) -> Boxes:
    searcher, tables = _searcher(model), []
    most = boxes_per_image(searcher, per_image)
    for block, slots, wanted, judged in requests:
        for slot, scene, labels in zip(
            slots, block.scenes(model.about["layers"], slots), wanted, strict=True
        ):
            found = searcher.detect(scene, np.flatnonzero(labels), most, boxes_of_image(judged, slot))
            tables.append(replace(found, image=found.image + block.number * CAPACITY + slot))
    boxes = Boxes.join(tables)
    return boxes[boxes.score >= _floors(boxes, len(model.about["labels"]), top)[boxes.label]]


def search_by_ceiling(
    work: Partitioned, blocks: Sequence[ImageBlock], model: StoredModel, per_image: int | None, top: int,
    judged: Mapping[int, Boxes], floors: np.ndarray,
) -> Survivors:  # fmt: skip
    """`floors` are what the collection's other blocks have reached."""
    best, by_number, labels = Survivors(floors), {block.number: block for block in blocks}, len(floors)

    def open_images(images: np.ndarray, ceilings: np.ndarray, rows: np.ndarray, wanted: np.ndarray) -> Boxes:
        wanted = wanted & (ceilings[rows] >= best.floors)
        rows, wanted = rows[wanted.any(axis=1)], wanted[wanted.any(axis=1)]
        numbers, slots = np.divmod(images[rows], CAPACITY)
        tasks, pieces = [], min(-(-len(rows) // _IMAGES_PER_TASK), _TASKS_PER_ROUND)
        for some in np.array_split(np.arange(len(rows)), pieces) if pieces else ():
            tasks.append(requests := list[_Request]())
            for number in np.unique(numbers[some]).tolist():
                block, own = by_number[number], some[numbers[some] == number]
                requests.append((block, slots[own].tolist(), wanted[own], judged.get(number, Boxes.of())))
                opened = best.opened.setdefault(number, np.zeros(block.slots, np.uint16))
                opened[slots[own]] += wanted[own].sum(axis=1, dtype=np.uint16)
        found = Boxes.join(work.map(partial(_open, model, per_image, top), tasks))
        boxes = Boxes.join([best.boxes, found])
        best.floors = np.maximum(best.floors, _floors(boxes, labels, top))
        best.boxes = boxes[boxes.score >= best.floors[boxes.label]]
        return found

    below, count = np.full(labels, np.inf), max(SHORTLIST // labels, _FEWEST_SHORTLISTED)
    batches = work.batches(blocks, lambda block: _CEILING_ROWS * block.n_live)
    while batches and (below > best.floors).any():
        lists: list[Table] = []
        for own in work.each(partial(_shortlist, model, best.floors, below, count), batches):
            lists = [_highest(concatenate([*lists, own]), count)]
        images, row = np.unique(lists[0]["image"], return_inverse=True)
        ceilings = np.full((len(images), labels), -np.inf)
        ceilings[row, lists[0]["label"]] = lists[0]["ceiling"]
        top_boxes(ceilings, partial(open_images, images, ceilings), top, batch=_FIRST_BATCH)
        listed = ceilings > -np.inf
        below = np.where(listed.sum(axis=0) < count, -np.inf, ceilings.min(0, where=listed, initial=np.inf))
    return best
