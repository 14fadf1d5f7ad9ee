"""The stage that scores a result table against the truth of [apply]."""

from collections.abc import Sequence
from functools import partial
from typing import cast

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.execution.partitioned import ROWS_PER_IMAGE, Partitioned
from ctxdask.execution.runner import Runner, WholeStage
from ctxdask.metrics import sampled_intervals
from ctxdask.metrics.comparison import Comparison
from ctxdask.pipeline.curves import write_comparison
from ctxdask.pipeline.dataset import BlockedDataset
from ctxdask.pipeline.models import StoredModel
from ctxdask.pipeline.plan import Plan
from ctxdask.pipeline.rescore import load_rescorer
from ctxdask.pipeline.scoring import Scoring
from ctxdask.rescoring.model import rescore_every_box
from ctxdask.store.group import BlockManifest, Group, fingerprint
from ctxdask.store.schema import RESCORED, ResultTable

_VERSION = 4


def figures(manifest: BlockManifest) -> Comparison:
    """A stored comparison, without its curves."""
    return cast(Comparison, dict(manifest.notes))


def _probabilities(model: StoredModel, detections: Boxes) -> np.ndarray:
    return rescore_every_box(load_rescorer(model), None, detections)[0]


def _write(
    scoring: Scoring,
    apply: BlockedDataset,
    trained_on: np.ndarray,
    key: str,
    work: Partitioned,
    target: Group,
) -> BlockManifest:
    def rows(group: str) -> int:
        return sum(apply.manifests[group][number].shape("score")[0] for number in apply.blocks)

    largest = max(scoring.sides.values(), key=rows)
    partitions = apply.partitions(work, [largest, "truth"])
    most_images = min(work.rows // ROWS_PER_IMAGE, sampled_intervals.MOST_IMAGES)
    if apply.n_images <= most_images and rows(largest) + rows("truth") <= work.rows:
        blocks = [block for partition in partitions for block in partition]
        (result,) = work.map(partial(scoring.in_one_task, blocks), [trained_on])
    else:
        result = scoring.in_partitions(work, partitions, trained_on)
    return write_comparison(target, key, result)


def evaluate_table(
    runner: Runner,
    plan: Plan,
    apply: BlockedDataset,
    trained_on: np.ndarray,
    table: ResultTable,
    labels: Sequence[str],
    calibrated: bool,
    model: StoredModel,
) -> BlockManifest:
    """A table's metrics on the images whose digests are not among the sorted `trained_on`."""
    has_ids, part = "image_ids" in apply.manifests, apply.part
    probabilities = partial(_probabilities, model) if table == RESCORED else None
    scoring = Scoring(
        table, labels, part.rename, plan.rule, plan.seed, calibrated, has_ids, part.group, probabilities
    )
    key = fingerprint(
        _VERSION,
        apply.fingerprint([table.source, "truth", *["image_ids"] * has_ids]),
        trained_on,
        part.group,
        plan.rule.model_dump(mode="json"),
        plan.seed,
    )
    stage = WholeStage(apply.store, table.metrics_group, key, attributes=figures)
    return runner.run_partitioned(
        "evaluating", stage, partial(_write, scoring, apply, trained_on, key)
    ).manifest
