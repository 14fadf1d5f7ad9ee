"""The partial labels and verdicts that lie in [apply]'s images, which the search must not find again."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ctxdask.core.boxes import Boxes, Flag
from ctxdask.execution.runner import Runner
from ctxdask.pipeline.block import ImageBlock
from ctxdask.pipeline.dataset import BlockedDataset
from ctxdask.pipeline.placement import boxes_of
from ctxdask.pipeline.selection import same_images
from ctxdask.store import schema


def _judged(labels: Sequence[str], complete: bool, block: ImageBlock) -> dict[int, Boxes]:
    truth, covered = block.boxes("truth", labels), block.read("truth", ["covered"])["covered"]
    is_partial = (covered[truth.image] == schema.PARTIAL) | (not complete)
    judged = truth[is_partial | np.isin(truth.flag, [Flag.REJECTED, Flag.IGNORED])]
    return {block.number: judged} if len(judged) else {}


def _merged(tables: list[dict[int, Boxes]]) -> dict[int, Boxes]:
    return {number: boxes for table in tables for number, boxes in table.items()}


def judged_boxes(
    runner: Runner, datasets: Mapping[str, BlockedDataset], labels: Sequence[str]
) -> dict[int, Boxes]:
    """By block of [apply], sorted by slot."""
    train, found = datasets.get("train"), {}
    judged = train.survey(runner, partial(_judged, labels, train.part.complete), _merged) if train else {}
    for number, pairs in same_images(runner, datasets["apply"], train).items() if train and judged else ():
        tables = []
        for there in judged.keys() & pairs["there"]:
            own = pairs[pairs["there"] == there]
            boxes = boxes_of(judged[there], own["there_slot"].to_numpy())
            tables.append(replace(boxes, image=own["slot"].to_numpy()[boxes.image]))
        if len(boxes := Boxes.join(tables)):
            found[number] = boxes[np.argsort(boxes.image, kind="stable")]
    return found
