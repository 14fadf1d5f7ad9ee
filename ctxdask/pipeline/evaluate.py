"""Scoring the results against the truth of [apply]."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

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
from ctxdask.pipeline.gather import gather, gather_column, image_groups, take_in_place
from ctxdask.pipeline.ingest import BlockedDataset
from ctxdask.pipeline.plan import Plan
from ctxdask.store.group import BlockManifest, Group, fingerprint

_VERSION = 2


@dataclass(frozen=True)
class _Scoring:
    blocks: Sequence[ImageBlock]
    covered: np.ndarray  # by place in the job
    image_ids: np.ndarray | None  # COCO's, which break ties
    trained_on: np.ndarray  # the hashes of the training images' bytes
    named_groups: Sequence[str] | None  # by place in the job
    labels: Sequence[str]
    rule: EvaluateSettings
    seed: int

    def _unseen(self) -> np.ndarray:
        """Whether each image's bytes differ from those of every training image."""
        digests = np.zeros(len(self.covered), np.int64)
        for block in self.blocks:
            digests[block.positions[block.live]] = block.read("decoded", ["digest"])["digest"][block.live]
        return ~np.isin(digests, self.trained_on) | (digests == 0)  # an unreadable file has no digest

    def write(self, target: Group, key: str, source: str, calibrated: bool) -> BlockManifest:
        scored = self.covered & self._unseen()
        notes: dict[str, Any] = {"images": int(scored.sum()), "left_out": int((self.covered & ~scored).sum())}
        if scored.any():
            notes |= self._compare(scored, source, calibrated)
        return target.write(None, key, [], notes)

    def _compare(self, scored: np.ndarray, source: str, calibrated: bool) -> dict[str, Any]:
        def in_name_order(group: str) -> tuple[Boxes, np.ndarray]:
            boxes = gather(self.blocks, group, self.labels)
            rows = np.flatnonzero(scored[boxes.image])
            rows = rows[np.argsort(boxes.image[rows], kind="stable")]
            return take_in_place(boxes, rows), rows

        truth, (after, rows) = in_name_order("truth")[0], in_name_order(source)
        sides = {"after": after}
        if source == "scored":
            sides["before"] = replace(after, score=gather_column(self.blocks, source, "detector_score", rows))
        del rows
        size = int(scored.sum()), len(self.labels)
        report: dict[str, Any] = {"curves": {}}
        for side, boxes in sides.items():
            report[side] = evaluate(truth, boxes, *size, self.rule, image_ids=self.image_ids).as_json(
                self.labels
            )
            lines = zip(self.labels, curves(truth, boxes, *size, self.rule), strict=True)
            report["curves"][side] = {
                label: [c.x.round(4).tolist(), c.y.round(4).tolist()] for label, c in lines
            }
        if report["after"]["mean"] is None:
            return report
        groups = image_groups(self.blocks, len(scored), self.named_groups)
        report["note"] = units_of(groups[scored]).note
        interval = gain_interval(
            truth, sides.get("before"), sides["after"], *size, self.rule, self.seed, groups=groups
        )
        ends = zip(self.labels, interval.labels, strict=True)
        report["interval"] = {
            "mean": list(interval.mean),
            "labels": {label: pair.tolist() for label, pair in ends if np.isfinite(pair).all()},
        }
        if "before" in sides:
            report["gain"] = report["after"]["mean"] - report["before"]["mean"]
        if calibrated:
            outcomes = match(truth, sides["after"], self.rule)
            report["calibration"] = calibration(sides["after"].score, outcomes).as_json()
        return report


def figures(manifest: BlockManifest) -> dict[str, Any]:
    """An evaluation without its curves, which only the report needs."""
    return {key: value for key, value in manifest.notes.items() if key != "curves"}


def evaluation_stage(
    plan: Plan,
    apply: BlockedDataset,
    trained_on: np.ndarray,
    source: str,
    target: str,
    labels: Sequence[str],
    calibrated: bool,
) -> GraphStage:
    """The metrics of `source`'s boxes, as the notes of the group `target`, without training images."""
    named = apply.part.group_names(range(len(apply.part.split.images))) if apply.part.group else None
    covered = apply.part.split.covered & ~apply.part.split.partial
    scoring = _Scoring(
        list(apply.blocks.values()),
        covered,
        apply.part.split.image_order,
        trained_on,
        named,
        labels,
        plan.rule,
        plan.seed,
    )
    key = fingerprint(
        _VERSION,
        apply.fingerprint([source, "truth"]),
        covered,
        scoring.image_ids,
        trained_on,
        named,
        plan.rule.model_dump(mode="json"),
        plan.seed,
    )

    def graph(group: Group) -> list[Step]:
        return [Step("evaluate", partial(scoring.write, group, key, source, calibrated))]

    return GraphStage(apply.store, target, key, graph, figures)
