"""Reading and checking a job's inputs, before any heavy work."""

import os
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ctxdask.api.job import Data, Job
from ctxdask.core.boxes import Flag
from ctxdask.core.errors import InputError
from ctxdask.core.messages import did_you_mean
from ctxdask.core.paths import PathLike, locate
from ctxdask.core.settings import validated
from ctxdask.detectors.loader import Detector
from ctxdask.execution.preflight import WorkerRequirements
from ctxdask.formats.conventions import Conventions
from ctxdask.formats.listing import image_folder
from ctxdask.formats.split import Split, load_split
from ctxdask.fs import Location
from ctxdask.localize.settings import SearchSettings
from ctxdask.metrics.settings import EvaluateSettings
from ctxdask.pipeline.listing import listing
from ctxdask.pipeline.models import StoredModel, finished_models, open_model_store
from ctxdask.pipeline.plan import Plan, SplitPlan, needed_models
from ctxdask.pipeline.stored_index import StoredIndex
from ctxdask.store.output import Output


def _load(job: Job, name: str, data: Data, like: Conventions, index: StoredIndex | None) -> Split:
    split = load_split(
        job.locate(data.images) if data.images else index.catalog.folder if index else None,
        truth=[job.locate(path) for path in data.truth],
        subset=data.list and job.locate(data.list),
        detections=[job.locate(path) for path in data.detections if job.rescore is not None],
        names=job.locate(data.names) if isinstance(data.names, str) else data.names,
        rename=data.rename,
        like=like,
        listing=listing(index) if index else None,
    )
    if job.rescore and job.rescore.detector:  # a function may give ids
        own = {str(n): label for n, label in data.names.items()} if isinstance(data.names, dict) else {}
        split.conventions.function_names = own or like.function_names
    return _with_images(split, f"[{name}]")


def _with_images(split: Split, what: str) -> Split:
    if not split.images.names:
        raise InputError(f"{what} has no images: none were found in {split.folder}.")
    for path in (path for path in split.images.paths if not path.isascii()):
        if path.encode(errors="replace").decode() != path:
            raise InputError(f"The name of the image {path!r} is not valid UTF-8. Rename it.")
    return split


def _load_splits(
    job: Job, models: dict[str, StoredModel], indexes: dict[str, StoredIndex]
) -> dict[str, Split]:
    """[apply] is read as [train] was, or as the model's [train] was."""
    about = next((models[name].about for name in ("rescore", "search") if name in models), {})
    like = Conventions(**about.get("conventions", {}), labels=about.get("labels", []))
    splits = {}
    for name, data in job.sections.items():
        splits[name] = _load(job, name, data, like, indexes.get(name))
        like = splits[name].conventions
    return splits


def _training_labels(job: Job, train: Split, met: set[str]) -> tuple[str, ...]:
    assert train.truth is not None
    known = [train.labels[label] for label in np.unique(train.truth.label[train.truth.flag != Flag.REJECTED])]
    if not known:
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


def _part(job: Job, data: Data, split: Split, labels: tuple[str, ...]) -> SplitPlan:
    name = job.rescore.detector if job.rescore and not data.detections else None
    others = [
        label for label in split.labels if label not in labels and label in (job.labels or split.labels)
    ]
    if others:
        split.with_labels(labels)  # refuses detections of which none has a trained label
    only_detected = job.search is None and name is None
    split = split.with_labels([*labels, *others]).with_unchecked_ignored(only_detected=only_detected)
    part = SplitPlan(
        split, data.complete, None, {}, data.group or (job.train or data).group, data.replace_detections
    )
    if data.group and not any(part.group_names(range(len(split.images)))):
        raise InputError(
            f"`group` {data.group!r} matches no image's name, such as {split.images.names[0]!r}."
        )
    if name is None:
        return part
    # HOG finds people, whatever the truth calls them.
    rename = {"person": labels[0]} if name == "hog" and len(labels) == 1 else {}
    given = split.conventions.rename
    rename |= {number: given.get(label, label) for number, label in split.conventions.function_names.items()}
    return replace(part, detector=Detector(name, job.locate(".")), rename=rename | given)


def _require_verdicts(job: Job, train: Split) -> None:
    assert train.truth is not None
    if job.rescore is not None and not (train.truth.flag == Flag.REJECTED).any():
        raise InputError(
            "With complete = false no detection is known to be false, so rescoring has nothing to learn "
            "from. Add verdicts of no, or label the training images completely."
        )


def _with_training_category_ids(apply: SplitPlan, train: SplitPlan) -> SplitPlan:
    """An unlabelled collection is exported under the categories that the truth had."""
    ids = apply.split.source_ids
    ids = ids | {kind: ids[kind] or train.split.source_ids[kind] for kind in ("categories", "classes")}
    return replace(apply, split=replace(apply.split, source_ids=ids))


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


def index_plan(images: PathLike, output: PathLike, cells: int | None, network: str | None) -> Plan:
    """The plan of `ctxdask index`, which has no labels."""
    split = _with_images(load_split(locate(images)), "The index")
    search, defaults = validated(SearchSettings, {"cells": cells}, "index"), Job.model_fields
    return Plan(
        Output(Location(locate(output))), (), None, {"index": SplitPlan(split, False, None, {})}, None, None,
        search, EvaluateSettings(), 0, None, defaults["image_timeout"].default, _network(network, locate),
    )  # fmt: skip


def make_plan(job: Job) -> Plan:
    model = open_model_store(Location(job.locate(job.model))) if job.model else None
    models = finished_models(model) if model else {}
    indexes = _open_indexes(job)
    splits = _load_splits(job, models, indexes)
    met = {label for split in splits.values() for label in split.labels}
    labels = _model_labels(job, models) if model else _training_labels(job, splits["train"], met)
    parts = {
        name: replace(_part(job, data, splits.pop(name), labels), index=indexes.get(name))
        for name, data in job.sections.items()
    }
    if job.train and not job.train.complete and (parts["train"].detector or job.train.detections):
        _require_verdicts(job, parts["train"].split)
    if len(parts) == 2:
        parts["apply"] = _with_training_category_ids(parts["apply"], parts["train"])
    if model and job.rescore is not None:
        if parts["apply"].detector is None and parts["apply"].split.detections is None:
            raise InputError("Rescoring needs `detections` under [apply], or a `detector`.")
        if not models["rescore"].about["has_detections"]:
            raise InputError(f"The model {job.model} was fitted without detections, so it has only priors.")
    rule = job.evaluate
    if model and "evaluate" not in job.model_fields_set:
        rule = type(rule)(**models["rescore" if job.rescore is not None else "search"].about["rule"])
    named = job.search is not None and "network" in job.search.model_fields_set
    output = Output(Location(job.locate(job.output)))
    return Plan(
        output,
        labels,
        job.labels,
        parts,
        model,
        job.rescore,
        job.search,
        rule,
        job.seed,
        job.block_size,
        job.image_timeout,
        _network(job.network or (job.search.network if job.search and named else None), job.locate),
    )


def worker_requirements(plan: Plan) -> WorkerRequirements:
    objects = [
        (part.index.store.folder, "zarr.json")
        if part.index
        else (image_folder(str(part.split.folder)), part.split.images.paths[0])
        for part in plan.parts.values()
    ]
    return WorkerRequirements((*objects, (plan.output.folder, ".ctxdask")))
