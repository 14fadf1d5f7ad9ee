"""Reading and checking a job's inputs, before any heavy work."""

import os
from collections.abc import Callable
from dataclasses import replace

from ctxdask.api.job import Data, Job
from ctxdask.core.errors import InputError
from ctxdask.core.messages import did_you_mean
from ctxdask.core.paths import PathLike, locate
from ctxdask.core.settings import validated
from ctxdask.detectors.loader import Detector
from ctxdask.execution.runner import Runner
from ctxdask.formats.conventions import Conventions
from ctxdask.formats.split import Request, note_other_labels
from ctxdask.fs import Location
from ctxdask.localize.settings import SearchSettings
from ctxdask.metrics.settings import EvaluateSettings
from ctxdask.pipeline.blocking import DEEP_BLOCK
from ctxdask.pipeline.inputs import Inputs, read_inputs
from ctxdask.pipeline.models import StoredModel, finished_models, open_model_store
from ctxdask.pipeline.plan import Plan, SplitPlan, needed_models
from ctxdask.pipeline.reading import Wanted
from ctxdask.pipeline.stored_index import StoredIndex


def _read(
    runner: Runner, job: Job, name: str, like: Conventions, index: StoredIndex | None, largest: int
) -> Inputs:
    data = job.sections[name]
    request = Request(
        job.locate(data.images) if data.images else index.catalog.folder if index else None,
        truth=[job.locate(path) for path in data.truth],
        subset=data.list and job.locate(data.list),
        detections=[job.locate(path) for path in data.detections if job.rescore is not None],
        names=job.locate(data.names) if isinstance(data.names, str) else data.names,
        rename=data.rename,
        like=like,
    )
    only_detected = job.search is None and not _detector(job, data)
    inputs = read_inputs(runner, name, request, Wanted(job.labels, only_detected, data.group), index, largest)
    if job.rescore and job.rescore.detector:  # a function may give ids
        own = {str(n): label for n, label in data.names.items()} if isinstance(data.names, dict) else {}
        inputs.reading.conventions.function_names = own or like.function_names
    return inputs


def _read_sets(runner: Runner, job: Job, models: dict[str, StoredModel], largest: int) -> dict[str, Inputs]:
    """[apply] is read as [train] was, or as the model's [train] was."""
    about = next((models[name].about for name in ("rescore", "search") if name in models), {})
    like = Conventions(**about.get("conventions", {}), labels=about.get("labels", []))
    sets, indexes = {}, _open_indexes(job)
    for name in job.sections:
        sets[name] = _read(runner, job, name, like, indexes.get(name), largest)
        like = sets[name].reading.conventions
    return sets


def _training_labels(job: Job, sets: dict[str, Inputs]) -> tuple[str, ...]:
    counts = [inputs.reading.counts for inputs in sets.values()]
    met = {label for own in counts for label in own.truth + own.rejected + own.detections}
    if not (known := sets["train"].reading.counts.truth):
        raise InputError("The truth under [train] holds no labelled box.")
    for label in job.labels or ():
        if label not in met:
            raise InputError(f"The job's files have no label {label!r}; {did_you_mean(label, met)}")
    if not (chosen := sorted(set(job.labels or known).intersection(known))):
        raise InputError("The truth under [train] holds no box of the job's `labels`.")
    return tuple(chosen)


def _model_labels(job: Job, models: dict[str, StoredModel]) -> tuple[str, ...]:
    needed = needed_models(job.rescore, job.search)
    for name in needed:
        if name not in models:
            raise InputError(f"The model {job.model} was not fitted for [{name}] by its latest job.")
        section, fitted_with = getattr(job, name), models[name].about["settings"]
        fitted_with = fitted_with | {"features": fitted_with["features"] or "none"}  # null in format 1
        for key in (
            sorted(section.model_fields_set & fitted_with.keys() - {"detector", "network", "refine"})
            if section
            else ()
        ):
            if section.model_dump(mode="json")[key] != fitted_with[key]:
                raise InputError(
                    f"The model has {name}.{key} = {fitted_with[key]!r}. To change it, give [train]."
                )
    labels = {tuple(models[name].about["labels"]) for name in needed}
    if len(labels) > 1:
        raise InputError(
            f"The rescorer and the searcher in {job.model} have different labels. Apply each alone."
        )
    (fitted,) = labels
    if job.labels and not set(job.labels) >= set(fitted):
        raise InputError(
            f"The model fixes the labels ({', '.join(fitted[:10])}). Remove `labels` from the job."
        )
    return fitted


def _detector(job: Job, data: Data) -> str | None:
    return job.rescore.detector if job.rescore and not data.detections else None


def _part(job: Job, data: Data, inputs: Inputs, labels: tuple[str, ...]) -> SplitPlan:
    reading, detections = inputs.reading, inputs.reading.counts.detections
    note_other_labels(detections, labels)  # refuses detections of which none has a trained label
    notes = [*reading.notes, *note_other_labels(detections, job.labels or list(detections))]
    group = data.group or (job.train or data).group
    part = SplitPlan(inputs, data.complete, None, {}, group, data.replace_detections, notes)
    if data.group and not reading.counts.facts["grouped"]:
        raise InputError(f"`group` {data.group!r} matches no image's name, such as {reading.example[0]!r}.")
    if (name := _detector(job, data)) is None:
        return part
    # HOG finds people, whatever the truth calls them.
    rename = {"person": labels[0]} if name == "hog" and len(labels) == 1 else {}
    given = reading.conventions.rename
    rename |= {
        number: given.get(label, label) for number, label in reading.conventions.function_names.items()
    }
    return replace(part, detector=Detector(name, job.locate(".")), rename=rename | given)


def _require_verdicts(job: Job, train: SplitPlan) -> None:
    if job.rescore is not None and not any(
        map(train.counts.rejected.get, job.labels or train.counts.rejected)
    ):
        raise InputError(
            "With complete = false no detection is known to be false, so rescoring has nothing to learn "
            "from. Add verdicts of no, or label the training images completely."
        )


def _open_indexes(job: Job) -> dict[str, StoredIndex]:
    paths = {name: job.locate(data.index) for name, data in job.sections.items() if data.index}
    if job.locate(job.output) in paths.values():
        raise InputError("An `index` is only read, so it cannot also be the job's `output`.")
    opened = {path: StoredIndex.open(Location(path)) for path in set(paths.values())}
    return {name: opened[path] for name, path in paths.items()}


def _network(name: str | None, locate: Callable[[str], str]) -> str | None:
    """A folder's absolute path, or else a name on the hub."""
    is_folder = name and (name.startswith((".", "~")) or os.path.isdir(locate(name)))
    return locate(name) if name and is_folder else name


def index_plan(runner: Runner, images: PathLike, cells: int | None, network: str | None) -> Plan:
    """The plan of `ctxdask index`, which has no labels."""
    search, defaults = validated(SearchSettings, {"cells": cells}, "index"), Job.model_fields
    inputs = read_inputs(runner, "index", Request(locate(images)), Wanted(), None, DEEP_BLOCK)
    return Plan(
        runner.output, (), None, {"index": SplitPlan(inputs)}, None, None, search, EvaluateSettings(), 0,
        None, defaults["image_timeout"].default, _network(network, locate),
    )  # fmt: skip


def make_plan(runner: Runner, job: Job) -> Plan:
    model = open_model_store(Location(job.locate(job.model))) if job.model else None
    models = finished_models(model) if model else {}
    labels, rule = _model_labels(job, models) if model else (), job.evaluate
    if model and "evaluate" not in job.model_fields_set:
        rule = type(rule)(**models["rescore" if job.rescore is not None else "search"].about["rule"])
    named = job.search is not None and "network" in job.search.model_fields_set
    network = _network(job.network or (job.search.network if job.search and named else None), job.locate)
    plan = Plan(
        runner.output, labels, job.labels, {}, model, job.rescore, job.search, rule, job.seed, job.block_size,
        job.image_timeout, network,
    )  # fmt: skip
    sets = _read_sets(runner, job, models, plan.largest_block)
    labels = labels or _training_labels(job, sets)
    parts = {name: _part(job, data, sets[name], labels) for name, data in job.sections.items()}
    if job.train and not job.train.complete and (parts["train"].detector or job.train.detections):
        _require_verdicts(job, parts["train"])
    if model and job.rescore is not None:
        if parts["apply"].detector is None and not parts["apply"].has_detections:
            raise InputError("Rescoring needs `detections` under [apply], or a `detector`.")
        if not models["rescore"].about["has_detections"]:
            raise InputError(f"The model {job.model} was fitted without detections, so it has only priors.")
    return replace(plan, labels=labels, parts=parts)
