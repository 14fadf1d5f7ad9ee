"""Multi-image search across workers, with thresholds that the client shares between blocks."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ctxdask.core.boxes import Boxes, boxes_of_image
from ctxdask.execution.runner import Runner
from ctxdask.fewshot.summary import SUMMARY_LAYER
from ctxdask.localize.settings import SearchSettings
from ctxdask.pipeline.block import ImageBlock, in_batches
from ctxdask.pipeline.block_stage import BlockFunction, BlockResult, DerivedStage
from ctxdask.pipeline.ceiling_search import Survivors, search_by_ceiling
from ctxdask.pipeline.dataset import BlockedDataset
from ctxdask.pipeline.models import StoredModel
from ctxdask.pipeline.searchers import load_searcher, search_scenes
from ctxdask.pipeline.selection import Slots
from ctxdask.store.group import Columns, fingerprint
from ctxdask.store.ragged import box_columns

Floors = Sequence[float | None]  # per label; None until the label has its k boxes


def _search(
    block: ImageBlock, slots: Sequence[int], model: StoredModel, settings: SearchSettings,
    top: int | None = None, floors: Floors | None = None, judged: Boxes | None = None,
) -> tuple[Boxes, dict[str, int]]:  # fmt: skip
    """The block's own boxes raise the `floors` as it goes."""
    tables, counts = [Boxes.of()], Counter[str]()
    thresholds = _Thresholds(top, [np.empty(0) for _ in model.about["labels"]])
    for some in in_batches(slots):
        found, own = search_scenes(
            load_searcher(model),
            block.scenes(model.about["layers"], some),
            per_image=settings.per_image,
            method=settings.method,
            top=top,
            floors=None if floors is None else np.maximum(_as_array(floors), _as_array(thresholds.floors)),
            judged=[boxes_of_image(judged, slot) for slot in some] if judged else None,
        )
        tables.append(replace(found, image=np.array(some, np.int32)[found.image]))
        counts.update(own)
        thresholds.add(_best_scores(found, len(thresholds.best), top))
    return Boxes.join(tables), dict(counts)


def _as_array(floors: Floors) -> np.ndarray:
    return np.array([-np.inf if floor is None else floor for floor in floors])


def _best_scores(found: Boxes, labels: int, top: int | None) -> list[list[float]]:
    return [np.sort(found.score[found.label == n])[::-1][: top or 0].tolist() for n in range(labels)]


def _by_image(block: ImageBlock, found: Boxes, labels: Sequence[str]) -> Columns:
    found = found[found.ranking()]
    return box_columns(found[np.argsort(found.image, kind="stable")], labels, block.slots)


def _search_block(
    model: StoredModel, settings: SearchSettings, top: int | None, floors: Floors, judged: Boxes,
    block: ImageBlock,
) -> dict[str, BlockResult]:  # fmt: skip
    found, counts = _search(block, block.usable, model, settings, top, floors if top else None, judged)
    return _candidates(model.about["labels"], top, floors, found, counts, block)


def _candidates(
    labels: Sequence[str],
    top: int | None,
    floors: Floors,
    found: Boxes,
    counts: dict[str, int],
    block: ImageBlock,
) -> dict[str, BlockResult]:
    notes = {"floors": floors, "best": _best_scores(found, len(labels), top), "counts": counts}
    return {"candidates": BlockResult(_by_image(block, found, labels), notes)}


def _share_of(best: Survivors, labels: Sequence[str], top: int, block: ImageBlock) -> BlockFunction:
    """What stores a block's part of boxes that have been found already."""
    opened = best.opened.get(block.number, np.zeros(0))
    pairs = (block.n_live - len(block.errors)) * len(labels)
    counts = {"pairs": pairs, "discarded": pairs - int(opened.sum()), "opened": int(np.count_nonzero(opened))}
    floors = [floor if floor > -np.inf else None for floor in best.floors.tolist()]
    return partial(_candidates, labels, top, floors, best.of(block), counts)


@dataclass
class _Thresholds:
    """The k-th best score of each label among the blocks seen so far."""

    top: int | None
    best: list[np.ndarray]

    def add(self, scores: Sequence[Sequence[float]]) -> None:
        for label, new in enumerate(scores):
            if new:
                self.best[label] = np.sort(np.concatenate([self.best[label], new]))[::-1][: self.top]

    @property
    def floors(self) -> Floors:
        return [float(best[-1]) if len(best) == self.top else None for best in self.best]

    def still_valid(self, given: Floors) -> bool:
        """Whether a block searched with the `given` floors kept every box that can still enter."""
        pairs = zip(given, self.floors, strict=True)
        return all(old is None or (now is not None and old <= now) for old, now in pairs)


@dataclass(frozen=True)
class Search:
    """Stores each block's boxes that may be in the `top` k, or with None all."""

    model: StoredModel
    settings: SearchSettings
    top: int | None
    judged: Mapping[int, Boxes]  # by block

    @property
    def by_ceiling(self) -> bool:
        """Whether images are opened best first across the collection, and not block by block."""
        return bool(self.top) and SUMMARY_LAYER in self.model.about["layers"]

    def stage(self) -> tuple[DerivedStage, _Thresholds]:
        model, settings, top, none = self.model, self.settings, self.top, Boxes.of()
        thresholds = _Thresholds(top, [np.empty(0) for _ in model.about["labels"]])
        request = model.identity, settings.per_image, settings.method, top
        return DerivedStage(
            "searching",
            reads=model.about["layers"],
            writes={"candidates": {"model": model.identity}},
            settings=lambda block: (request, vars(self.judged.get(block.number, none))),
            function=lambda block: partial(
                _search_block, model, settings, top, thresholds.floors, self.judged.get(block.number, none)
            ),
            on_block_done=lambda _, done: thresholds.add(done["candidates"].notes["best"]),
        ), thresholds

    def _run_outdated(self, runner: Runner, dataset: BlockedDataset, redo: Sequence[int]) -> _Thresholds:
        stage, thresholds = self.stage()
        if self.top and self.by_ceiling and not runner.dry_run:
            scanning, known = self.stage()
            if outdated := runner.scan(replace(scanning, redo=redo).on(dataset))[1]:
                blocks, floors = [dataset.blocks[number] for number in outdated], _as_array(known.floors)
                with runner.partitioned("opening images") as work:
                    how = self.model, self.settings.per_image, self.top, self.judged
                    best = search_by_ceiling(work, blocks, *how, floors)
                stage = replace(
                    stage, function=partial(_share_of, best, self.model.about["labels"], self.top)
                )
        replace(stage, redo=redo).run(runner, dataset)
        return thresholds

    def run(self, runner: Runner, dataset: BlockedDataset) -> dict[str, int]:
        """Bring every block up to date, and count the work saved."""
        too_strict: list[int] = []
        while True:
            # Removing images lowers the thresholds, and a block that was searched with higher ones is redone.
            thresholds, manifests = (
                self._run_outdated(runner, dataset, too_strict),
                dataset.manifests["candidates"],
            )
            too_strict = [
                n for n in dataset.blocks if not thresholds.still_valid(manifests[n].notes["floors"])
            ]
            if not too_strict:
                work: Counter[str] = Counter()
                for number in dataset.blocks:
                    work.update(manifests[number].notes["counts"])
                return dict(work)


def _detect_block(
    models: Sequence[StoredModel],
    settings: SearchSettings,
    halves: Sequence[Sequence[int]],
    block: ImageBlock,
) -> dict[str, BlockResult]:
    tables = [
        _search(block, [slot for slot in slots if slot not in block.errors], model, settings)[0]
        for model, slots in zip(models, halves, strict=True)
    ]
    return {"detections": BlockResult(_by_image(block, Boxes.join(tables), models[0].about["labels"]))}


def detect_by_search(
    runner: Runner, dataset: BlockedDataset, models: Sequence[StoredModel], settings: SearchSettings,
    halves: Sequence[Slots] | None = None,
) -> str:  # fmt: skip
    """Store every image's best boxes as its detections, and return what they depend on.

    With two models, each serves its own of the `halves`. They were fitted on those, so they stand for them.
    """
    version = fingerprint([model.identity for model in models], settings.per_image)

    def slots(block: ImageBlock) -> list[Sequence[int]]:
        return [half[block.number] for half in halves] if halves else [block.live]

    DerivedStage(
        f"{dataset.name} detection by search",
        reads=models[0].about["layers"],
        writes={"detections": {"fingerprint": version}},
        settings=lambda block: (version, halves and slots(block)),
        function=lambda block: partial(_detect_block, models, settings, slots(block)),
    ).run(runner, dataset)
    return version
