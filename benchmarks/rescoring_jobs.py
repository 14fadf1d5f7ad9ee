"""The rescoring jobs of configs/ on shared indexes, and their inputs and tables in memory."""

from typing import Any

import numpy as np
import pandas as pd
from harness import Bench, plan_of, split_of

import ctxdask
from ctxdask.api.run import make_index
from ctxdask.core.boxes import CORNERS, Boxes, boxes_of_image
from ctxdask.core.scene import SIGNATURE, Example
from ctxdask.metrics.comparison import Comparison, Scorer
from ctxdask.pipeline.indexed import whole_index
from ctxdask.pipeline.plan import Plan

CONFIGS = {
    "campus": "campus-rescore",
    "inria": "inria-rescore",
    "DETR": "voc2007-rescore",
    "NanoDet": "voc2007-rescore-nanodet",
}
CELLS = {"campus": 64}  # what a job chooses for its boxes, where that is not the default


def indexed_job(bench: Bench, name: str, **overrides: Any) -> ctxdask.Job:
    data = CONFIGS[name].partition("-")[0]
    if not (index := bench.work / f"index-{data}").exists():
        make_index(bench.job(CONFIGS[name]).train.images, index, cells=CELLS.get(data), client=bench.client)
    return bench.job(CONFIGS[name], train__index=str(index), apply__index=str(index), **overrides)


def examples_of(plan: Plan, part: str, names: list[str] | None = None) -> list[Example]:
    """A part's images, or some of them, in name order."""
    split, wanted, examples = split_of(plan, part), set(names or ()), []
    place = {name: n for n, name in enumerate(split.images.names) if not names or name in wanted}
    for block in whole_index(plan.parts[part]).blocks.values():
        live = np.flatnonzero(block.read("images", ["live"])["live"]).tolist()
        slots = [slot for slot in live if block.names[slot] in place]
        for scene in block.scenes([*plan.rescore.layers, SIGNATURE], slots):
            boxes = (boxes_of_image(table, place[scene.name]) for table in (split.truth, split.detections))
            examples.append(Example(scene, *boxes))
    return sorted(examples, key=lambda example: example.scene.name)


def scorer_of(plan: Plan, protocol: str) -> Scorer:
    split, rule = split_of(plan, "apply"), plan.rule.model_copy(update={"protocol": protocol})
    return Scorer(split.truth, plan.labels, rule, split.covered, np.arange(len(split.images)), plan.seed)


def table_as_coco(job: ctxdask.Job, name: str) -> Comparison:
    """A finished job's table under the COCO protocol."""
    plan, rows = plan_of(job), ctxdask.table(job.output, name)
    split = split_of(plan, "apply")
    label, image = pd.Index(plan.labels), pd.Index(split.images.names)
    after = Boxes.of(rows[CORNERS], label.get_indexer(rows.label), rows.score, image.get_indexer(rows.image))
    return scorer_of(plan, "coco").compare(after, split.detections, calibrated=False)
