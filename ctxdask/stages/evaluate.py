"""Scoring the results against the truth of [apply]."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.fitted import Step
from ctxdask.metrics.calibration import calibration
from ctxdask.metrics.evaluation import curves, evaluate
from ctxdask.metrics.intervals import gain_interval
from ctxdask.metrics.matching import match
from ctxdask.metrics.settings import EvaluateSettings
from ctxdask.stages.block import ImageBlock
from ctxdask.stages.gather import gather, gather_column, take_in_place
from ctxdask.stages.inventory import Collection
from ctxdask.stages.plan import Plan
from ctxdask.stages.runner import WholeStage
from ctxdask.store.group import Group, Mark, fingerprint

_VERSION = 1


def _digests(block: ImageBlock) -> np.ndarray:
    return block.read("decoded", ["digest"])["digest"]


@dataclass(frozen=True)
class _Scoring:
    blocks: Sequence[ImageBlock]
    covered: np.ndarray  # by place in the job
    image_ids: np.ndarray | None  # COCO's, which break ties
    trained_on: Sequence[tuple[ImageBlock, np.ndarray]]  # each block's slots that had truth
    labels: Sequence[str]
    rule: EvaluateSettings
    seed: int

    def _unseen(self) -> np.ndarray:
        """Whether each image's bytes differ from those of every training image."""
        digests = np.zeros(len(self.covered), np.int64)
        if not self.trained_on:
            return digests == 0
        for block in self.blocks:
            digests[block.positions[block.live]] = _digests(block)[block.live]
        known = np.concatenate([_digests(block)[slots] for block, slots in self.trained_on])
        return ~np.isin(digests, known[known != 0])  # an unreadable file has no digest

    def write(self, target: Group, key: str, source: str, calibrated: bool) -> Mark:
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
        interval = gain_interval(truth, sides.get("before"), sides["after"], *size, self.rule, self.seed)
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


def figures(mark: Mark) -> dict[str, Any]:
    """An evaluation without its curves, which only the report needs."""
    return {key: value for key, value in mark.notes.items() if key != "curves"}


def _labelled_slots(train: Collection) -> list[tuple[ImageBlock, np.ndarray]]:
    covered = train.part.split.covered
    return [(b, np.flatnonzero(covered[b.positions] & (b.positions >= 0))) for b in train.blocks.values()]


def evaluation_stage(
    plan: Plan,
    apply: Collection,
    train: Collection | None,
    source: str,
    target: str,
    labels: Sequence[str],
    calibrated: bool,
) -> WholeStage:
    """The metrics of `source`'s boxes, as the notes of the group `target`, without training images."""
    trained_on = _labelled_slots(train) if train else []
    covered = apply.part.split.covered & ~apply.part.split.partial
    scoring = _Scoring(
        list(apply.blocks.values()),
        covered,
        apply.part.split.image_order,
        trained_on,
        labels,
        plan.rule,
        plan.seed,
    )
    key = fingerprint(
        _VERSION,
        apply.fingerprint([source, "truth"]),
        covered,
        scoring.image_ids,
        [(block.identity, slots) for block, slots in trained_on],
        plan.rule.model_dump(mode="json"),
        plan.seed,
    )
    write = partial(scoring.write, apply.store.group(target), key, source, calibrated)
    return WholeStage(apply.store, target, key, lambda: [Step("evaluate", write)], figures)
