"""Writing report.html: one file, with no script and nothing to fetch."""

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jinja2
import pandas as pd

from ctxdask.core.fitted import Fitted
from ctxdask.cues.registry import cue_type
from ctxdask.execution.runner import Runner
from ctxdask.fs import Location
from ctxdask.pipeline.curves import read_curves
from ctxdask.pipeline.inference import Model
from ctxdask.pipeline.metrics import Metrics, by_table
from ctxdask.pipeline.models import finished_models
from ctxdask.report.choices import SCANNED, candidates
from ctxdask.report.examples import TRAINING_IMAGES_SHOWN, best_finds, moved_boxes, refined_boxes
from ctxdask.report.images import can_rescore_training
from ctxdask.report.model_plots import learned_context
from ctxdask.report.summary import MEASURES, headline, in_users_terms, measured, sources_of_gain
from ctxdask.store.arrays import TABLE_CHUNK_ROWS
from ctxdask.store.group import fingerprint
from ctxdask.store.images import failed_images
from ctxdask.store.output import REPORT, Output
from ctxdask.store.results import ResultReader
from ctxdask.store.schema import REFINED, ResultTable

# These caps keep the page under 10 MB for any collection.
_LABELS_DRAWN = 24
_LABELS_LISTED = 500
_FAILURES_LISTED = 100

_CHUNKS_SCANNED_IN_PLACE = 4  # by the task that draws the page


def _polyline(xs: Sequence[float], ys: Sequence[float], reach: float) -> str:
    """SVG points within a square of 100, for x up to `reach` and y up to 1."""
    points = [(x / reach, y) for x, y in zip(xs, ys, strict=True) if x <= reach]
    return " ".join(f"{100 * x:.1f},{100 * (1 - y):.1f}" for x, y in points)


def _comparison(output: Output, table: ResultTable, metrics: Metrics, model: Fitted) -> dict[str, Any] | None:
    """The figures on [apply] or else out of fold, with their curves."""
    if (found := measured(table, metrics)) is None:
        return None
    result = found[0]
    if "intervals" not in result:
        store = output.store("apply" if "rows" in result else "train")
        curves = read_curves(store, table.metrics_group)
        return {**result, "intervals": result["interval"]["labels"], "curves": curves}
    sides = zip(("before", "after"), model["refine_curves" if table == REFINED else "curves"], strict=True)
    labels = model.info["labels"]
    return {**result, "curves": {side: dict(zip(labels, lines, strict=True)) for side, lines in sides}}


def _labels_to_draw(labels: Sequence[str], result: Mapping[str, Any]) -> list[str]:
    """Those that changed most, or without a detector to compare with, those that scored best."""
    before, after = (result.get(side, {}).get("labels", {}) for side in ("before", "after"))
    ranked = sorted(labels, key=lambda label: -abs(after.get(label, 0) - before.get(label, 0)))
    return sorted(ranked[:_LABELS_DRAWN])


def _moved(output: Output, folders: Mapping[str, Location], rows: pd.DataFrame | None) -> dict[str, Any]:
    model = Model(output.folder.url)
    if rows is not None:
        return moved_boxes(output.store("apply"), folders["apply"], model, rows)
    train = output.store("train")
    return moved_boxes(train, folders["train"], model) if can_rescore_training(train, model) else {}


def render(
    output: Output, folders: Mapping[str, Location], metrics: Metrics, journal: Mapping[str, Any],
    scanned: Mapping[str, pd.DataFrame] | None = None,
) -> str:  # fmt: skip
    """`scanned` has the `candidates` of the tables that are too long to be scanned here."""
    rows = dict(scanned or {})
    rows |= {t: candidates(output, t) for t in SCANNED if t in metrics["tables"] and t not in rows}
    models = finished_models(output.store("model"))
    tables = {table.metrics_key: table for table, _ in by_table(metrics)}
    jobs = {table.metrics_key: figures for table, figures in by_table(metrics)}
    comparisons = {job: _comparison(output, t, metrics, models[t.model].load()) for job, t in tables.items()}
    labels = models[next(iter(jobs))].about["labels"]
    drawn = _labels_to_draw(labels, next(filter(None, comparisons.values()), {}))
    apply = output.store("apply")
    failures = (
        (name, image, cause)
        for name, count in metrics["failed"].items()
        if count
        for image, cause in failed_images(output.store(name))
    )
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html").render(
        metrics=metrics,
        journal=journal,
        jobs=jobs,
        headlines={job: headline(table, metrics) for job, table in tables.items()},
        answers=list(in_users_terms(metrics)),
        sources=list(sources_of_gain(metrics)),
        titles={job: table.title for job, table in tables.items()},
        comparisons=comparisons,
        labels=labels,
        drawn=drawn,
        listed=_LABELS_LISTED,
        learned=learned_context(models["rescore"].load(), drawn) if "rescore" in jobs else {},
        moved=_moved(output, folders, rows.get("rescored")) if "rescore" in jobs else {},
        changes=refined_boxes(apply, folders["apply"]) if "refined" in metrics["tables"] else {},
        training_images_shown=TRAINING_IMAGES_SHOWN,
        finds=best_finds(apply, folders["apply"], drawn, rows["found"]) if "found" in rows else {},
        failures=list(itertools.islice(failures, _FAILURES_LISTED)),
        cue_meaning=lambda cue: inspect.getdoc(inspect.getmodule(cue_type(cue))),
        measures=MEASURES,
        polyline=_polyline,
    )


def _write(output: Output, key: str, page: Callable[[], str]) -> None:
    output.folder.write({REPORT: f"{page()}\n{_ending(key)}".encode()})


def _scan(runner: Runner, tables: Sequence[str]) -> dict[str, pd.DataFrame]:
    """The `candidates` of the tables that have more rows than one task should read."""
    scanned = {}
    for table in (table for table in tables if table in SCANNED):
        n_chunks = ResultReader(runner.output.store("apply"), table).n_chunks
        if n_chunks > _CHUNKS_SCANNED_IN_PLACE:
            with runner.partitioned("report") as work:
                batches = work.batches(range(n_chunks), lambda _: TABLE_CHUNK_ROWS)
                scanned[table] = pd.concat(work.map(partial(candidates, runner.output, table), batches))
    return scanned


def _ending(key: str) -> str:
    return f"<!-- results {key} -->\n"


def update_report(runner: Runner, folders: Mapping[str, Location], metrics: Metrics) -> None:
    """Draw it on a worker, unless it already shows these results."""
    output = runner.output
    key = fingerprint(
        metrics, [output.store("apply").committed()[table]["content"] for table in metrics["tables"]]
    )
    if not (output.folder.read([REPORT])[0] or b"").endswith(_ending(key).encode()):
        page = partial(render, output, folders, metrics, runner.journal, _scan(runner, metrics["tables"]))
        runner.run_tasks("report", {0: partial(_write, output, key, page)})
