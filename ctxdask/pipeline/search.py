"""Multi-image search across workers, with thresholds that the client shares between blocks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ctxdask.core.boxes import Boxes, boxes_of_image
from ctxdask.execution.runner import Runner
from ctxdask.fewshot.summary import SUMMARY_LAYER
from ctxdask.localize.settings import SearchSettings
from ctxdask.pipeline.block import ImageBlock
from ctxdask.pipeline.block_stage import BlockFunction, BlockResult, DerivedStage
from ctxdask.pipeline.ceiling_search import Survivors, search_by_ceiling
from ctxdask.pipeline.dataset import BlockedDataset
from ctxdask.pipeline.models import StoredModel
from ctxdask.pipeline.searchers import load_searcher, search_scenes
from ctxdask.store.group import Columns, fingerprint
from ctxdask.store.ragged import box_columns

Floors = Sequence[float | None]  # per label; None until the label has its k boxes


def _search(
    block: ImageBlock, slots: Sequence[int], model: StoredModel, settings: SearchSettings,
    top: int | None = None, floors: Floors | None = None, judged: Boxes | None = None,
) -> tuple[Boxes, dict[str, int]]:  # fmt: skip
    found, counts = search_scenes(
        load_searcher(model),
        block.scenes(model.about["layers"], slots),
        per_image=settings.per_image,
        method=settings.method,
        top=top,
        floors=None if floors is None else np.array([-np.inf if f is None else f for f in floors]),
        judged=[boxes_of_image(judged, slot) for slot in slots] if judged else None,
    )
    return replace(found, image=np.array(slots, np.int32)[found.image]), counts


def _by_image(block: ImageBlock, found: Boxes, labels: Sequence[str]) -> Columns:
    found = found[found.ranking()]
    return box_columns(found[np.argsort(found.image, kind="stable")], labels, len(block.names))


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
    best = [np.sort(found.score[found.label == n])[::-1][: top or 0].tolist() for n in range(len(labels))]
    notes = {"floors": floors, "best": best, "counts": counts}
    return {"candidates": BlockResult(_by_image(block, found, labels), notes)}


def _share_of(best: Survivors, labels: Sequence[str], top: int, block: ImageBlock) -> BlockFunction:
    """What stores a block's part of boxes that have been found already."""
    opened, pairs = best.opened[block.positions[block.usable]], len(block.usable) * len(labels)
    counts = {"pairs": pairs, "discarded": pairs - int(opened.sum()), "opened": int(np.count_nonzero(opened))}
    return partial(_candidates, labels, top, best.floors, block.to_local(best.boxes), counts)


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


def search_blocks(
    runner: Runner, dataset: BlockedDataset, model: StoredModel, settings: SearchSettings, top: int | None,
    judged: Boxes,
) -> dict[str, int]:  # fmt: skip
    """Store each block's boxes that may be in the `top` k, or with None all, and count the work saved."""

    def run_outdated(redo: Sequence[int]) -> _Thresholds:
        thresholds = _Thresholds(top, [np.empty(0) for _ in model.about["labels"]])
        request = model.identity, settings.per_image, settings.method, top
        stage = DerivedStage(
            "searching",
            reads=model.about["layers"],
            writes={"candidates": {"model": model.identity}},
            settings=lambda block: (request, vars(block.to_local(judged))),
            function=lambda block: partial(
                _search_block, model, settings, top, thresholds.floors, block.to_local(judged)
            ),
            redo=redo,
        )
        if top and SUMMARY_LAYER in model.about["layers"] and not runner.dry_run:
            blocks = [dataset.blocks[number] for number in runner.scan(stage.on(dataset))[1]]
            n_images = len(dataset.part.split.images)
            best = search_by_ceiling(runner, blocks, n_images, model, settings.per_image, top, judged)
            stage = replace(stage, function=partial(_share_of, best, model.about["labels"], top))
        replace(stage, on_block_done=lambda _, done: thresholds.add(done["candidates"].notes["best"])).run(
            runner, dataset
        )
        return thresholds

    too_strict: list[int] = []
    while True:
        # Removing images lowers the thresholds, and a block that was searched with higher ones is redone.
        thresholds, manifests = run_outdated(too_strict), dataset.manifests["candidates"]
        too_strict = [n for n in dataset.blocks if not thresholds.still_valid(manifests[n].notes["floors"])]
        if not too_strict:
            work: Counter[str] = Counter()
            for number in dataset.blocks:
                work.update(manifests[number].notes["counts"])
            return dict(work)


def _detect_block(
    models: Sequence[StoredModel], settings: SearchSettings, halves: np.ndarray, block: ImageBlock
) -> dict[str, BlockResult]:
    tables = []
    for half, model in enumerate(models):
        slots = [slot for slot in block.usable if halves[slot] == half]
        tables.append(_search(block, slots, model, settings)[0])
    return {"detections": BlockResult(_by_image(block, Boxes.join(tables), models[0].about["labels"]))}


def detect_by_search(
    runner: Runner,
    dataset: BlockedDataset,
    models: Sequence[StoredModel],
    settings: SearchSettings,
    halves: np.ndarray | None = None,
) -> str:
    """Store every image's best boxes as its detections, and return what they depend on.

    With two models, each serves the images that `halves` gives it.
    """
    version = fingerprint([model.identity for model in models], settings.per_image, halves)
    half = np.zeros(len(dataset.part.split.images), int) if halves is None else halves
    DerivedStage(
        f"{dataset.name} detection by search",
        reads=models[0].about["layers"],
        writes={"detections": {"fingerprint": version}},
        settings=lambda _: version,
        function=lambda block: partial(_detect_block, models, settings, half[block.positions]),
    ).run(runner, dataset)
    return version
