"""What each command does. Results go to standard output, progress and notes to standard error."""

import json
import shlex
import sys
import tomllib
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ctxdask.core.errors import InputError
from ctxdask.core.messages import pluralize, printable, redact

if TYPE_CHECKING:
    from ctxdask.api.job import Job


def _override(assignment: str) -> tuple[str, Any]:
    """A value is read as TOML, or else taken as text."""
    key, equals, text = assignment.partition("=")
    if not equals:
        raise InputError(f"--set takes KEY=VALUE, as in search.top=10, not {assignment!r}.")
    try:
        return key.strip(), tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return key.strip(), text.strip()


def _run_and_summarise(job: "Job", **where: Any) -> None:
    from ctxdask.api.run import execute
    from ctxdask.report.summary import summary_lines

    print(printable("\n".join(summary_lines(execute(job, **where), job.locate(job.output)))))


def demo(arguments: Namespace) -> None:
    from ctxdask.api.job import Job
    from ctxdask.cli.demo import write_demo

    path = write_demo(Path(arguments.folder))
    _run_and_summarise(Job.load(path))
    print(f"The job file is {path}. Use it as a template.")


def init(arguments: Namespace) -> None:
    from ctxdask.cli.init import write_job

    for note in write_job(Path(arguments.folder), Path(arguments.to)):
        print(printable(f"Note: {note}"), file=sys.stderr)
    print(f"Wrote {arguments.to}. Next: ctxdask run {shlex.quote(arguments.to)} --dry-run")


def run(arguments: Namespace) -> None:
    from ctxdask.api.job import Job

    job = Job.load(arguments.job, dict(map(_override, arguments.set)))
    if arguments.dry_run:
        from ctxdask.cli.dry_run import describe

        print(printable("\n".join(describe(job))))
        return
    _run_and_summarise(job, scheduler=arguments.scheduler, workers=arguments.workers, verify=arguments.verify)


def index(arguments: Namespace) -> None:
    from ctxdask.api.run import make_index

    options = {key: vars(arguments)[key] for key in ("cells", "network", "scheduler", "workers", "verify")}
    metrics, quoted = (
        make_index(arguments.images, arguments.output, **options),
        shlex.quote(redact(arguments.output)),
    )
    lines = [f"The index has {pluralize(metrics['images']['index'], 'image')}."]
    if failed := metrics["failed"]["index"]:
        lines.append(f"{failed:,} of them failed. For the causes: ctxdask status {quoted}")
    print(printable("\n".join([*lines, f"Next: ctxdask review {quoted}"])))


def search(arguments: Namespace) -> None:
    from ctxdask.cli.search import search

    search(arguments)


def review(arguments: Namespace) -> None:
    from ctxdask.cli.review import run_review

    run_review(arguments)


def export(arguments: Namespace) -> None:
    from ctxdask.cli.export import run_export

    run_export(arguments)


def status(arguments: Namespace) -> int:
    from ctxdask.cli.status import print_status
    from ctxdask.pipeline.query import output_at

    return 0 if print_status(output_at(arguments.output), arguments.verify, arguments.json) else 1


def query(arguments: Namespace) -> None:
    from ctxdask.cli.rows import print_rows
    from ctxdask.pipeline.query import frames, output_at, result_reader
    from ctxdask.pipeline.thresholds import frames_above_thresholds
    from ctxdask.store.catalog import read_source_ids

    output = output_at(arguments.output)
    rows = result_reader(output, arguments.table, arguments.stale)
    filters = arguments.label, arguments.image, arguments.min_score, arguments.top
    batches = (
        frames_above_thresholds(output, rows, *filters) if arguments.threshold else frames(rows, *filters)
    )
    form = arguments.format
    ids = read_source_ids(rows.store, with_images=form == "coco") if form in ("coco", "yolo") else {}
    labels = (form == "voc" and arguments.label) or rows.labels  # other formats number them all
    print_rows(rows.table, batches, arguments, labels, ids)


def show(arguments: Namespace) -> None:
    from ctxdask.pipeline.query import output_at
    from ctxdask.report.show import draw_image

    path = arguments.to or f"{Path(arguments.image).name}.context.png"
    draw_image(output_at(arguments.output), arguments.image, arguments.label).save(path, "PNG")
    print(printable(path))


def evaluate(arguments: Namespace) -> None:
    from ctxdask.api.evaluate import evaluate_files
    from ctxdask.core.settings import validated
    from ctxdask.metrics.settings import EvaluateSettings
    from ctxdask.report.summary import MEASURES

    given = {
        key: value for key in EvaluateSettings.model_fields if (value := vars(arguments)[key]) is not None
    }
    result, notes = evaluate_files(
        arguments.truth,
        arguments.detections,
        validated(EvaluateSettings, given, "evaluate"),
        subset=arguments.list,
        images=arguments.images,
        names=arguments.names,
    )
    for note in notes:
        print(printable(f"Note: {note}"), file=sys.stderr)
    if arguments.json:
        print(json.dumps(result))
        return
    others = {name: value for name, value in result.items() if name not in ("protocol", "labels")}
    rows = [(printable(name), value) for name, value in (*result["labels"].items(), *others.items())]
    width = max(len(name) for name, _ in rows)
    print(f"{MEASURES[result['protocol']]}, in percent")
    for name, value in rows:
        print(f"{name:<{width}}  {100 * value:6.2f}")
