"""Comparing a table with the truth: in one task if it is small, and else in partitions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.scene import SIGNATURE
from ctxdask.execution.partitioned import Partitioned
from ctxdask.execution.scratch import Scratch, Spill
from ctxdask.execution.sorting import Run, Span, Table, concatenate, merge_runs, spill_run, take
from ctxdask.maps.duplicates import SIGNATURE_SHAPE, duplicate_groups
from ctxdask.metrics.comparison import Comparison, Scorer, baseline_boxes, baseline_gains, compared
from ctxdask.metrics.intervals import Interval
from ctxdask.metrics.measures import Measures, measure
from ctxdask.metrics.operating_point import OperatingPoint
from ctxdask.metrics.sampled_intervals import sampled_interval
from ctxdask.metrics.settings import EvaluateSettings
from ctxdask.metrics.spans import RANK_KEYS, Placement, RankedSpan, Target, Totals, judge
from ctxdask.pipeline.block import ImageBlock
from ctxdask.pipeline.plan import group_names
from ctxdask.pipeline.scored_images import ImageChoice, Order, in_order, order_images
from ctxdask.store.schema import ResultTable

SPAN_ROWS = 1 << 19  # of a ranking. The spans' sums round alike for any partitions, since this is fixed


class _Judged(NamedTuple):
    """One partition."""

    wanted: np.ndarray
    rankings: dict[str, tuple[Run, bool]]  # each one's rows, and whether COCO's cap dropped any
    sample: dict[str, Spill]  # the sampled "images", and their boxes by side


@dataclass(frozen=True)
class Scoring:
    table: ResultTable
    labels: Sequence[str]
    rename: Mapping[str, str]
    rule: EvaluateSettings
    seed: int
    calibrated: bool
    has_ids: bool
    group: str | None  # the pattern of named groups
    probabilities: Callable[[Boxes], np.ndarray] | None  # of the detector's scores alone, for the baselines

    @property
    def sides(self) -> dict[str, str]:
        """The groups of boxes that are scored."""
        return {"after": self.table.source} | ({"before": self.table.baseline} if self.table.baseline else {})

    @property
    def _choice(self) -> ImageChoice:
        return ImageChoice(self.has_ids, list(self.sides.values()))

    def _boxes(self, blocks: Sequence[ImageBlock], images: Table, side: str) -> Boxes:
        """The boxes of these images, with their rows as `image`."""
        tables = []
        for block, rows in _rows_by_block(blocks, images):
            boxes = block.boxes(
                self.sides.get(side, side), self.labels, self.rename if side == "before" else None
            )
            row_of_slot = np.full(
                max(boxes.image.max(initial=0), images["slot"][rows].max()) + 1, -1, np.int32
            )
            row_of_slot[images["slot"][rows]] = rows
            image = row_of_slot[boxes.image]
            tables.append(replace(boxes, image=image)[image >= 0])
        return Boxes.join(tables)

    def _scenes(self, blocks: Sequence[ImageBlock], images: Table) -> Table:
        """What `duplicate_groups` needs of these images."""
        signatures = np.zeros((len(images["slot"]), *SIGNATURE_SHAPE), np.uint8)
        named = np.full(len(signatures), "", np.dtypes.StringDType())
        for block, rows in _rows_by_block(blocks, images):
            slots = images["slot"][rows]
            usable = np.isin(slots, block.usable)
            signatures[rows[usable]] = block.read(SIGNATURE)["value"][slots[usable]]
            if self.group:
                named[rows] = group_names(self.group, np.asarray(block.names, object)[slots])
        return {"signature": signatures, "named": named}

    def _scorer(self, truth: Boxes, scenes: Table, ties: np.ndarray | None = None) -> Scorer:
        groups = duplicate_groups(scenes["signature"], scenes["named"].tolist())
        return Scorer(truth, self.labels, self.rule, np.ones(len(groups), bool), groups, self.seed, ties)

    def in_one_task(self, blocks: Sequence[ImageBlock], trained_on: np.ndarray) -> Comparison:
        images, left_out = self._choice.read(blocks, trained_on)
        result = Comparison(images=len(images["slot"]), left_out=left_out)
        if not result["images"]:
            return result
        images = in_order(images)
        boxes = {side: self._boxes(blocks, images, side) for side in ("truth", *self.sides)}
        scorer = self._scorer(boxes["truth"], self._scenes(blocks, images), images["tie"])
        result |= scorer.compare(boxes["after"], boxes.get("before"), self.calibrated)
        if self.probabilities:
            result["baselines"] = scorer.baselines(boxes["before"], self.probabilities(boxes["before"]))
        return result

    def in_partitions(
        self, work: Partitioned, partitions: Sequence[Sequence[ImageBlock]], trained_on: np.ndarray
    ) -> Comparison:
        order = order_images(work, self._choice, partitions, trained_on, self.seed)
        result = Comparison(images=order.n_images, left_out=order.left_out)
        if not order.n_images:
            return result
        parts = list(filter(None, work.map(partial(self._judge, work.scratch, order), enumerate(partitions))))
        target = Target(self.rule, order.n_images, np.sum([part.wanted for part in parts], axis=0))

        def measures(name: str, point: OperatingPoint | None = None) -> Measures:
            return _measure(work, target, [part.rankings[name] for part in parts], point)

        before = measures("before") if "before" in self.sides else None
        point = before.best_point if before else None
        after = measures("after", point)

        def interval() -> tuple[Interval, str | None]:
            gains = after.value.labels - (before.value.labels if before else 0)
            task = partial(self._interval, work.scratch, target, gains, order.sample.length)
            return work.map(task, [[part.sample for part in parts if part.sample]])[0]

        result |= compared(order.n_images, self.labels, after, before, self.calibrated, interval)
        if before and self.probabilities:
            names = [name for name in parts[0].rankings if name not in self.sides]
            result["baselines"] = baseline_gains(before, ((name, measures(name, point)) for name in names))
        return result

    def _judge(
        self, scratch: Scratch, order: Order, partition: tuple[int, Sequence[ImageBlock]]
    ) -> _Judged | None:
        """Match a partition's boxes, and put aside those of the sample. None if it has no scored image."""
        number, blocks = partition
        if not (pieces := list(scratch.get(order.spills, number))):
            return None
        images = concatenate(pieces)
        truth, sampled = self._boxes(blocks, images, "truth"), order.sample.holds(images["position"])
        ties = images["tie"].astype(np.min_scalar_type(order.n_images))
        part = _Judged(Target.of(truth, len(ties), len(self.labels), self.rule).wanted, {}, {})

        def rank(name: str, boxes: Boxes) -> None:
            rows, dropped = judge(truth, boxes, self.rule, ties)
            part.rankings[name] = spill_run(scratch, rows, RANK_KEYS), dropped

        def put_aside(side: str, boxes: Boxes) -> None:
            if sampled.any():
                boxes = boxes[sampled[boxes.image]]
                part.sample[side] = scratch.put([vars(boxes) | {"image": images["position"][boxes.image]}])

        put_aside("truth", truth)
        if sampled.any():
            own = take(images, sampled)
            part.sample["images"] = scratch.put([self._scenes(blocks, own) | {"position": own["position"]}])
        for side in self.sides:
            boxes = self._boxes(blocks, images, side)
            rank(side, boxes)
            put_aside(side, boxes)
            if side == "before" and self.probabilities:
                for baseline in baseline_boxes(replace(boxes, score=self.probabilities(boxes))):
                    rank(*baseline)
        return part

    def _interval(
        self, scratch: Scratch, target: Target, gains: np.ndarray, run_length: int,
        parts: Sequence[Mapping[str, Spill]],
    ) -> tuple[Interval, str | None]:  # fmt: skip
        def load(name: str) -> Table:
            return concatenate([table for part in parts for table in scratch.get([part[name]])])

        def boxes(side: str) -> Boxes:
            table = load(side)
            return Boxes(**table | {"image": np.searchsorted(positions, table["image"]).astype(np.int32)})

        scenes = load("images")
        scenes = take(scenes, np.argsort(scenes["position"]))
        positions = scenes["position"]
        scorer = self._scorer(boxes("truth"), scenes)
        after, before = boxes("after"), boxes("before") if "before" in self.sides else None
        if len(positions) == target.n_images:
            return scorer.interval(after, before)
        run = positions // run_length
        return sampled_interval(target, gains, scorer.truth, before, after, scorer.groups, run, self.seed)


def _rows_by_block(blocks: Sequence[ImageBlock], images: Table) -> Iterator[tuple[ImageBlock, np.ndarray]]:
    for block in blocks:
        if len(rows := np.flatnonzero(images["block"] == block.number)):
            yield block, rows


def _measure(
    work: Partitioned, target: Target, parts: Sequence[tuple[Run, bool]], point: OperatingPoint | None
) -> Measures:
    """Sort one ranking into spans, and measure them."""
    runs, dropped = zip(*parts, strict=True)
    spans = merge_runs(work, runs, RANK_KEYS, SPAN_ROWS)
    spills, totals = zip(*work.map(partial(_rank_span, target, any(dropped)), spans), strict=True)
    work.scratch.folder.delete(spans[0].spills)

    def visit(function: Callable[[RankedSpan, Placement], Any], places: Sequence[Placement]) -> list[Any]:
        return work.map(partial(_visit, work.scratch, function), zip(spills, places, strict=True))

    return measure(target, totals, visit, point)


def _rank_span(target: Target, uncapped: bool, span: Span) -> tuple[Spill, Totals]:
    ranked = RankedSpan.of(span.load(), target, uncapped)
    return span.scratch.put([ranked]), ranked.totals


def _visit(
    scratch: Scratch, function: Callable[[RankedSpan, Placement], Any], span: tuple[Spill, Placement]
) -> Any:
    (ranked,) = scratch.get([span[0]])
    return function(ranked, span[1])
