"""What a job would do."""

from collections.abc import Iterator

import numpy as np

from ctxdask.api.job import Job
from ctxdask.api.planning import make_plan
from ctxdask.core.messages import pluralize
from ctxdask.execution.dry_run import PendingStage, pending_stages
from ctxdask.execution.runner import Runner
from ctxdask.features import BACKBONES
from ctxdask.fs import Location
from ctxdask.pipeline.choice import MOST_IMAGES
from ctxdask.pipeline.models import finished_models
from ctxdask.pipeline.plan import Plan
from ctxdask.pipeline.stages import run_stages
from ctxdask.store.output import Output

# Seconds of one core and bytes stored, for a photograph of 500x375 with 20 labels.
_DECODING = {"maps": (0.008, 36_000), "detector": (0.2, 0)} | {name: b.cost for name, b in BACKBONES.items()}
_PER_TRAINING_IMAGE = {"rescore": 0.015, "search": 0.035}
_PER_APPLIED_IMAGE = {"rescore": 0.004, "search": 0.008}
_DEEP_RESCORING = 3  # times as slow, for the search cue and refinement
_BYTES_PER_DETECTION = 150


def _label_counts(plan: Plan) -> Iterator[str]:
    columns = {
        f"{name} {kind}": counts
        for name, part in plan.parts.items()
        for kind, counts, is_given in (
            ("truth", part.counts.truth, part.has_truth),
            ("detections", part.counts.detections, part.has_detections),
        )
        if is_given
    }
    met = {label for counts in columns.values() for label in counts}
    labels = [*plan.labels, *sorted(met.intersection(plan.only_labels or met).difference(plan.labels))]
    width = max(map(len, ["label", *labels]))
    yield "  ".join([f"{'label':<{width}}", *columns])
    for label in labels:
        counts = (f"{counts.get(label, 0):>{len(title)},}" for title, counts in columns.items())
        yield "  ".join([f"{label:<{width}}", *counts])


def _cost(plan: Plan, pending: list[PendingStage], more: bool) -> tuple[float, float]:
    """Seconds of one core, and the whole output's bytes."""
    jobs = plan.jobs
    work: set[str] = {section.features for section in jobs.values() if section.features != "none"}
    if plan.model:  # which keeps its own features
        models = finished_models(plan.model)
        work = {features for job in jobs for features in models[job].about["vocabularies"]}
    work |= {"maps"} if "rescore" in jobs else set()
    work |= {"detector" for part in plan.parts.values() if part.detector}
    decoding, image_bytes = np.sum([_DECODING[kind] for kind in work], axis=0)
    images = {name: part.counts.images for name, part in plan.parts.items()}
    groups = {group for stage in pending for group in stage.groups}
    unindexed = sum(count for name, count in images.items() if not plan.parts[name].index)
    from_scratch = bool(groups & work or (plan.model and groups & jobs.keys()))
    outdated = sum(stage.images for stage in pending if "decoded" in stage.groups)
    seconds = decoding * (unindexed if from_scratch else min(outdated, unindexed))
    for job in jobs if more else ():
        factor = _DEEP_RESCORING if job == "rescore" and "dinov2" in work else 1
        seconds += factor * _PER_APPLIED_IMAGE[job] * images.get("apply", 0)
        if from_scratch or job in groups:
            seconds += factor * _PER_TRAINING_IMAGE[job] * min(images.get("train", 0), MOST_IMAGES)
    detections = sum(part.counts.detections.total() for part in plan.parts.values())
    return seconds, image_bytes * unindexed + _BYTES_PER_DETECTION * detections


def describe(job: Job) -> Iterator[str]:
    output, plans = Output(Location(job.locate(job.output))), []
    output.refuse_foreign_files()

    def run(runner: Runner) -> None:
        plans.append(make_plan(runner, job))
        run_stages(runner, plans[0])

    pending, more = pending_stages(output, run)
    (plan,) = plans
    for name, part in plan.parts.items():
        yield f"[{name}] has {pluralize(part.counts.images, 'image')}."
        yield from (f"  Note: {note}" for note in part.notes)
    yield from ["", *_label_counts(plan), ""]
    if not pending:
        yield "Every stage is up to date."
        if any(part.detector and not part.detector.is_search for part in plan.parts.values()):
            yield "A run would still try the detector on a few images, and redo its boxes if they differ."
        return
    yield "These stages would run:"
    yield from (
        f"  {title}" + (f": {pluralize(images, 'image')}" if images else "") for title, _, images in pending
    )
    if more:
        yield "  then whatever depends on them, through to the report"
    seconds, size = _cost(plan, pending, more)
    yield (
        f"Roughly {pluralize(max(1, round(seconds / 60)), 'minute')} of one core, shared among the workers, "
        f"and {max(1, round(size / 1e6)):,} MB of output."
    )
    yield "The first job after installing takes half a minute more, to compile."
