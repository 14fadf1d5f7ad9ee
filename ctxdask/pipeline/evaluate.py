"""Scoring the results against the truth of [apply]."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.fitted import Step
from ctxdask.execution.runner import GraphStage
from ctxdask.metrics.calibration import calibration
from ctxdask.metrics.evaluation import curves, evaluate
from ctxdask.metrics.folds import units_of
from ctxdask.metrics.intervals import gain_interval
from ctxdask.metrics.matching import match
from ctxdask.metrics.settings import EvaluateSettings
from ctxdask.pipeline.block import ImageBlock
from ctxdask.pipeline.dataset import BlockedDataset
from ctxdask.pipeline.gather import gather, image_groups, take_in_place
from ctxdask.pipeline.metrics import Comparison
from ctxdask.pipeline.plan import Plan
from ctxdask.store.group import BlockManifest, Group, fingerprint
from ctxdask.store.schema import ResultTable

_VERSION = 2


@dataclass(frozen=True)
class _Scoring:
    blocks: Sequence[ImageBlock]
    covered: np.ndarray  # by place in the job
    image_ids: np.ndarray | None  # COCO's, which break ties
    trained_on: np.ndarray  # the hashes of the training images' bytes
    named_groups: Sequence[str] | None  # by place in the job
    labels: Sequence[str]
    rename: Mapping[str, str]
    rule: EvaluateSettings
    seed: int

    def _unseen(self) -> np.ndarray:
        """Whether each image's bytes differ from those of every training image."""
        digests = np.zeros(len(self.covered), np.int64)
        for block in self.blocks:
            digests[block.positions[block.live]] = block.read("decoded", ["digest"])["digest"][block.live]
        return ~np.isin(digests, self.trained_on) | (digests == 0)  # an unreadable file has no digest

    def write(self, target: Group, key: str, table: ResultTable, calibrated: bool) -> BlockManifest:
        scored = self.covered & self._unseen()
        result = Comparison(images=int(scored.sum()), left_out=int((self.covered & ~scored).sum()))
        if scored.any():
            result |= self._compare(scored, table, calibrated)
        return target.write(None, key, [], result)

    def _compare(self, scored: np.ndarray, table: ResultTable, calibrated: bool) -> Comparison:
        def in_name_order(group: str, rename: Mapping[str, str] | None = None) -> Boxes:
            boxes = gather(self.blocks, group, self.labels, rename)
            rows = np.flatnonzero(scored[boxes.image])
            return take_in_place(boxes, rows[np.argsort(boxes.image[rows], kind="stable")])

        truth, after = in_name_order("truth"), in_name_order(table.source)
        before = in_name_order(table.baseline, self.rename) if table.baseline else None
        size = int(scored.sum()), len(self.labels)

        def value(boxes: Boxes) -> dict[str, Any]:
            return evaluate(truth, boxes, *size, self.rule, image_ids=self.image_ids).as_json(self.labels)

        def lines(boxes: Boxes) -> dict[str, list[list[float]]]:
            pairs = zip(self.labels, curves(truth, boxes, *size, self.rule), strict=True)
            return {label: [c.x.round(4).tolist(), c.y.round(4).tolist()] for label, c in pairs}

        result = Comparison(curves={"after": lines(after)}, after=value(after))
        if before is not None:
            result["before"], result["curves"]["before"] = value(before), lines(before)
        if result["after"]["mean"] is None:
            return result
        groups = image_groups(self.blocks, len(scored), self.named_groups)
        result["note"] = units_of(groups[scored]).note
        interval = gain_interval(truth, before, after, *size, self.rule, self.seed, groups=groups)
        ends = zip(self.labels, interval.labels, strict=True)
        result["interval"] = {
            "mean": list(interval.mean),
            "labels": {label: pair.tolist() for label, pair in ends if np.isfinite(pair).all()},
        }
        if before is not None:
            result["gain"] = result["after"]["mean"] - result["before"]["mean"]
        if calibrated:
            result["calibration"] = calibration(after.score, match(truth, after, self.rule)).as_json()
        return result


def figures(manifest: BlockManifest) -> Comparison:
    """An evaluation without its curves, which only the report needs."""
    return cast(Comparison, {key: value for key, value in manifest.notes.items() if key != "curves"})


def evaluation_stage(
    plan: Plan,
    apply: BlockedDataset,
    trained_on: np.ndarray,
    table: ResultTable,
    labels: Sequence[str],
    calibrated: bool,
) -> GraphStage:
    """A table's metrics on the images that the model was not trained on, as the notes of a group."""
    named = apply.part.group_names(range(len(apply.part.split.images))) if apply.part.group else None
    covered = apply.part.split.covered & ~apply.part.split.partial
    scoring = _Scoring(
        list(apply.blocks.values()),
        covered,
        apply.part.split.image_order,
        trained_on,
        named,
        labels,
        apply.part.rename,
        plan.rule,
        plan.seed,
    )
    key = fingerprint(
        _VERSION,
        apply.fingerprint([table.source, "truth"]),
        covered,
        scoring.image_ids,
        trained_on,
        named,
        plan.rule.model_dump(mode="json"),
        plan.seed,
    )

    def graph(group: Group) -> list[Step]:
        return [Step("evaluate", partial(scoring.write, group, key, table, calibrated))]

    return GraphStage(apply.store, table.metrics_group, key, graph, figures)
