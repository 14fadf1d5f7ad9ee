"""Packing the blocks' boxes into one flat table, best first.

A table that fits in a partition is sorted by one task. For a larger one, the images are sorted by name, their
numbers go back to the tasks that hold their rows, the rows are sorted, and each task writes its own chunks.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ctxdask.core.boxes import CORNERS
from ctxdask.execution.partitioned import Partitioned
from ctxdask.execution.runner import Runner, WholeStage
from ctxdask.execution.scratch import Scratch, Spill
from ctxdask.execution.sorting import Run, Span, Table, merge_runs, spill_run
from ctxdask.formats.partitions import rows_by_value
from ctxdask.pipeline.block import ImageBlock
from ctxdask.pipeline.dataset import BlockedDataset
from ctxdask.pipeline.ranked_rows import IMAGE_VARIABLES, RankedRows, label_ranks, no_rows, read_ranked
from ctxdask.store import schema
from ctxdask.store.arrays import TABLE_CHUNK_ROWS
from ctxdask.store.group import BlockManifest, Group, fingerprint
from ctxdask.store.schema import ResultTable, Variable
from ctxdask.store.table import Written, finish_table, take_rows, write_rows

_VERSION = 2
_BY_NAME = ["image_name"]
_BY_SCORE = ["negated_score", "image"]  # the sort is stable, and an image's rows are ranked already
_BY_LABEL = ["key"]
_RANK = [variable for variable in schema.RANKED if variable.name == "rank"]

Load = Callable[[], RankedRows]


class _Share(NamedTuple):
    """`RankedRows` in scratch storage."""

    spill: Spill
    counts: np.ndarray  # the rows of each label
    images: Run | None  # to be sorted by name


def _load(scratch: Scratch, spills: Sequence[Spill]) -> RankedRows:
    shares = list(scratch.get(spills))
    return shares[0] if len(shares) == 1 else RankedRows.join(shares)


def _sortable_key(ranked: RankedRows) -> np.ndarray:
    """Text that orders rows by label, falling score and image name."""
    bits = (0.0 - ranked.rows["score"]).view(np.uint64)
    rising = np.where(bits >> 63, ~bits, bits | np.uint64(1 << 63))
    columns = ranked.rows["label"], rising, ranked.images["image_name"][ranked.rows["image"]]
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return np.array(
        [f"{label:08x}{score:016x}{name}" for label, score, name in rows], np.dtypes.StringDType()
    )


@dataclass(frozen=True)
class _Tasks:
    """What the workers do. A share is known by its position among the shares."""

    target: Group
    scratch: Scratch
    table: ResultTable
    labels: Sequence[str]
    parts: Sequence[str]

    @property
    def row_variables(self) -> list[Variable]:
        """Those that are known before the rows are sorted."""
        return [v for v in (*schema.RANKED, *self.table.columns) if v.dims[0] == "row" and v not in _RANK]

    def _counts(self, label: np.ndarray) -> np.ndarray:
        return np.bincount(label, minlength=len(self.labels))

    def _write_rows(self, rows: Table, start: int) -> Written:
        columns = list(schema.fill(self.row_variables, **rows))
        if start == 0:
            columns += [(schema.LABEL_NAME, self.labels), (schema.CORNER, CORNERS)]
            columns += [(schema.PART, self.parts)] * bool(self.parts)
        return write_rows(self.target, columns, start)

    def write_whole(self, top: int | None, load: Load) -> list[Written]:
        rows, images = load().best(top)
        others = schema.fill([*IMAGE_VARIABLES, *_RANK], **images, rank=label_ranks(rows["label"]))
        return [self._write_rows(rows, 0), write_rows(self.target, others)]

    def spill(self, final: bool, item: tuple[int, tuple[Load, Any]]) -> _Share:
        """Keep a share's best rows. Once they are `final`, its images can be sorted."""
        number, (load, top) = item
        ranked = load().best(top)
        images = ranked.images | {"share": np.full(len(ranked.images["image_name"]), number, np.int32)}
        run = spill_run(self.scratch, images, _BY_NAME) if final else None
        return _Share(self.scratch.put([ranked]), self._counts(ranked.rows["label"]), run)

    def sort_by_label(self, item: tuple[int, Spill]) -> Run:
        ranked = _load(self.scratch, [item[1]])
        label = ranked.rows["label"]
        columns = {"key": _sortable_key(ranked), "label": label, "share": np.full(len(label), item[0])}
        return spill_run(self.scratch, columns, _BY_LABEL)

    def count_kept(self, limits: np.ndarray, span: Span) -> tuple[np.ndarray, np.ndarray]:
        """Each pair of a share and a label that has rows before the label's limit, and their number."""
        rows = span.load()
        kept = np.arange(span.start, span.stop) < limits[rows["label"]]
        return np.unique([rows["share"][kept], rows["label"][kept]], axis=1, return_counts=True)

    def write_images(self, shares: int, span: Span) -> tuple[Written, Spill, list[int]]:
        """Also leave the images' numbers for their shares, and say which shares those are."""
        images = span.load()
        numbers = [(span.start + own).astype(np.int32) for own in rows_by_value(images["share"], shares)]
        spill = self.scratch.put([own if len(own) else None for own in numbers])
        written = write_rows(self.target, schema.fill(IMAGE_VARIABLES, **images), span.start)
        return written, spill, [share for share, own in enumerate(numbers) if len(own)]

    def sort_by_score(self, item: tuple[int, Spill, Sequence[Spill]]) -> Run:
        number, spill, numbered = item
        rows = _load(self.scratch, [spill]).rows
        rows["image"] = np.concatenate(list(self.scratch.get(numbered, number)))[rows["image"]]
        rows["negated_score"] = -rows.pop("score")
        return spill_run(self.scratch, rows, _BY_SCORE)

    def write_span(self, span: Span) -> tuple[Written, np.ndarray]:
        rows = span.load()
        rows["score"] = -rows.pop("negated_score")
        return self._write_rows(rows, span.start), self._counts(rows["label"])

    def write_ranks(self, item: tuple[range, Written, np.ndarray]) -> Written:
        """Given a span's rows, what it stored, and how many rows of each label come before it."""
        rows, written, before = item
        stored = written.manifest("", self.row_variables)
        label = take_rows(self.target, stored, ["label"], np.arange(rows.start, rows.stop))["label"]
        return write_rows(
            self.target, schema.fill(_RANK, rank=label_ranks(label) + before[label]), rows.start
        )


def _quotas(work: Partitioned, tasks: _Tasks, shares: Sequence[_Share], top: int) -> np.ndarray:
    """By share and label, the number of rows that are in the label's `top` of all shares."""
    runs = work.map(tasks.sort_by_label, enumerate(share.spill for share in shares))
    totals = np.sum([share.counts for share in shares], axis=0)
    limits = np.cumsum(totals) - totals + np.minimum(totals, min(top, totals.sum().item()))
    quotas = np.zeros((len(shares), len(totals)), np.int64)
    spans = merge_runs(work, runs, _BY_LABEL, work.rows)
    for pairs, counts in work.each(partial(tasks.count_kept, limits), spans):
        quotas[tuple(pairs)] += counts
    return quotas


def _sort_and_write(work: Partitioned, tasks: _Tasks, shares: Sequence[_Share]) -> list[Written]:
    spans = merge_runs(work, [share.images for share in shares if share.images], _BY_NAME, TABLE_CHUNK_ROWS)
    written, numbered = [], dict[int, list[Spill]]()
    for piece, spill, owners in work.map(partial(tasks.write_images, len(shares)), spans):
        written.append(piece)
        for number in owners:
            numbered.setdefault(number, []).append(spill)
    runs = work.map(tasks.sort_by_score, [(n, shares[n].spill, spills) for n, spills in numbered.items()])
    work.scratch.folder.delete(share.spill for share in shares)
    spans = merge_runs(work, runs, _BY_SCORE, max(work.rows // TABLE_CHUNK_ROWS, 1) * TABLE_CHUNK_ROWS)
    before, ranked = np.zeros(len(tasks.labels), np.int64), []
    for span, (piece, counts) in zip(spans, work.map(tasks.write_span, spans), strict=True):
        written.append(piece)
        ranked.append((range(span.start, span.stop), piece, before))
        before = before + counts
    return written + work.map(tasks.write_ranks, ranked)


def _write(work: Partitioned, tasks: _Tasks, loads: Sequence[Load], top: int | None) -> list[Written]:
    def fit(shares: Sequence[_Share]) -> bool:
        return sum(share.counts.sum() for share in shares) <= work.rows

    def loader(*shares: _Share) -> Load:
        return partial(_load, work.scratch, [share.spill for share in shares])

    if len(loads) > 1:
        shares = work.map(partial(tasks.spill, top is None), enumerate((load, top) for load in loads))
        if top is not None and not fit(shares):
            cuts = zip(map(loader, shares), _quotas(work, tasks, shares, top), strict=True)
            shares = work.map(partial(tasks.spill, True), enumerate(cuts))
        if not fit(shares):
            return _sort_and_write(work, tasks, shares)
        loads = [loader(*shares)]
    return work.map(partial(tasks.write_whole, top), loads)[0]


def write_table(
    work: Partitioned, target: Group, key: str, partitions: Sequence[Sequence[ImageBlock]],
    table: ResultTable, labels: Sequence[str], top: int | None = None, parts: Sequence[str] = (),
) -> BlockManifest:  # fmt: skip
    """Pack lists of blocks, each of which one task can hold."""
    tasks = _Tasks(target, work.scratch, table, labels, parts)
    loads: list[Load] = [partial(read_ranked, blocks, table, labels) for blocks in partitions if blocks]
    target.invalidate(None)
    written = _write(work, tasks, loads or [partial(no_rows, tasks.row_variables, len(parts))], top)
    variables = [*schema.RANKED, schema.CORNER, *[schema.PART] * bool(parts), *table.columns]
    return finish_table(target, key, variables, written)


def pack_table(
    runner: Runner, dataset: BlockedDataset, table: ResultTable, labels: Sequence[str],
    attributes: Mapping[str, Any], top: int | None = None, parts: Sequence[str] = (),
) -> BlockManifest:  # fmt: skip
    """The stage that keeps each label's `top` rows. `parts` names the contributions, if the table has any."""
    key = fingerprint(
        dataset.fingerprint([table.source]), _VERSION, top, [column.name for column in schema.RANKED]
    )

    def write(work: Partitioned, target: Group) -> BlockManifest:
        sources = dataset.manifests[table.source]
        partitions = [
            [block for block in blocks if sources[block.number].shape("score")[0]]
            for blocks in dataset.partitions(work, [table.source])
        ]
        with runner.lease.fence.active():
            return write_table(work, target, key, partitions, table, labels, top, parts)

    attributes = {**attributes, "coordinates": "label_name image_name"}
    stage = WholeStage(dataset.store, table.name, key, attributes=lambda _: attributes)
    return runner.run_partitioned("packing", stage, write).manifest
