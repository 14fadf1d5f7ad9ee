"""Storing the truth and the detections that files give, by block."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.errors import InputError
from ctxdask.execution.runner import BlockStage, Runner
from ctxdask.pipeline.block import ImageBlock
from ctxdask.pipeline.dataset import BlockedDataset
from ctxdask.store import schema
from ctxdask.store.group import BlockManifest, fingerprint
from ctxdask.store.ragged import box_columns


def _index_block(dataset: BlockedDataset, number: int) -> str | None:
    """Under another index, or none, a block of the same number holds other images."""
    return dataset.part.index.catalog.blocks[number][0] if dataset.part.index else None


def _write_boxes(
    block: ImageBlock,
    labels: Sequence[str],
    tables: Mapping[str, tuple[str, Boxes]],
    origin: str | None,
    covered: np.ndarray,
) -> dict[str, BlockManifest]:
    """Store each group's boxes, given with its key."""
    return {
        group: block.store.group(group).write(
            block.number,
            key,
            [
                *box_columns(boxes, labels, len(block.names)),
                *[(schema.COVERED, covered)] * (group == "truth"),
            ],
            {"index_block": origin},
        )
        for group, (key, boxes) in tables.items()
    }


def _refuse_to_drop_detections(
    runner: Runner, dataset: BlockedDataset, keyed: Callable[[int], tuple[str, Boxes]]
) -> None:
    """A file with only the newest images' detections would erase the rows of all earlier ones."""
    had = lost = 0
    for number, manifest in runner.valid_manifests(dataset.store.group("detections")).items():
        if number is None or number not in dataset.blocks:
            continue
        if manifest.notes.get("index_block") == _index_block(dataset, number):
            key, boxes = keyed(number)
            stored = boxes
            if manifest.key != key:
                stored = dataset.blocks[number].boxes("detections", dataset.part.split.labels)
            had += len(np.unique(stored.image))
            lost += len(np.setdiff1d(stored.image, boxes.image))
    if 2 * lost > had:
        raise InputError(
            f"{lost:,} of the {had:,} earlier [{dataset.name}] images with detections would lose them "
            'all, so nothing was dropped. To add to them, list every file: detections = ["old.csv", '
            '"new.csv"]. To work on the new images alone, give another `output`. '
            f"To drop the earlier rows, run with --set {dataset.name}.replace_detections=true."
        )


def store_boxes(runner: Runner, dataset: BlockedDataset) -> None:
    split = dataset.part.split
    given = {"truth": split.truth, "detections": split.detections}
    tables = {group: boxes for group, boxes in given.items() if boxes is not None}

    covered = np.append(2 * split.covered - split.partial, 0).astype(np.uint8)

    def keyed(group: str, number: int) -> tuple[str, Boxes]:
        block = dataset.blocks[number]
        boxes = block.to_local(tables[group])
        used, label = np.unique(boxes.label, return_inverse=True)  # other blocks' labels do not matter
        return fingerprint(
            block.identity,
            [split.labels[n] for n in used],
            vars(boxes) | {"label": label},
            *[covered[block.positions]] * (group == "truth"),
        ), boxes

    if "detections" in tables and not dataset.part.replace_detections:
        _refuse_to_drop_detections(runner, dataset, lambda number: keyed("detections", number))
    dataset.manifests |= runner.run_blocks(
        BlockStage(
            f"{dataset.name} boxes",
            dataset.store,
            {group: {} for group in tables},
            dataset.counts,
            lambda group, number: keyed(group, number)[0],
            lambda number, groups: partial(
                _write_boxes,
                dataset.blocks[number],
                split.labels,
                {group: keyed(group, number) for group in groups},
                _index_block(dataset, number),
                covered[dataset.blocks[number].positions],
            ),
        )
    )
    if ids := split.source_ids["images"]:

        def texts(number: int) -> list[str]:
            return [json.dumps(ids[name]) if name in ids else "" for name in dataset.blocks[number].names]

        def key(group: str, number: int) -> str:
            return fingerprint(dataset.blocks[number].identity, texts(number))

        def task(number: int, _: Sequence[str]) -> Callable[[], dict[str, BlockManifest]]:
            write = partial(dataset.store.group("image_ids").write, number, key("", number))
            values = texts(number)
            return lambda: {"image_ids": write([(schema.IMAGE_ID, values)])}

        stage = BlockStage(f"{dataset.name} ids", dataset.store, {"image_ids": {}}, dataset.counts, key, task)
        dataset.manifests |= runner.run_blocks(stage)
