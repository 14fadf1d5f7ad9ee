"""The order of the stages."""

from collections.abc import Callable

import numpy as np

from ctxdask.execution.runner import Runner
from ctxdask.execution.sandbox import Sandbox
from ctxdask.features import BACKBONE_OF_LAYER
from ctxdask.metrics.folds import halves
from ctxdask.pipeline.copy_model import copy_stage
from ctxdask.pipeline.extract.detector_check import detector_revision
from ctxdask.pipeline.extract.spec import ExtractionSpec
from ctxdask.pipeline.extract.stage import decode_images
from ctxdask.pipeline.gather import image_groups
from ctxdask.pipeline.ingest import ingest
from ctxdask.pipeline.metrics import Metrics, by_key
from ctxdask.pipeline.models import StoredModel, finished_models
from ctxdask.pipeline.plan import Plan
from ctxdask.pipeline.predict import Prediction, untrained_labels
from ctxdask.pipeline.search import detect_by_search
from ctxdask.pipeline.train import Trainer, search_layers
from ctxdask.pipeline.vocabulary import fit_vocabulary
from ctxdask.store.group import CorruptionError
from ctxdask.store.output import STORES


def run_stages(runner: Runner, plan: Plan) -> Metrics:
    """Bring a job's output up to date, and return its metrics."""
    return repairing(runner, plan, lambda: _Pipeline(runner, plan).run())


def repairing(runner: Runner, plan: Plan, stages: Callable[[], Metrics]) -> Metrics:
    """Run `stages`, and again after discarding any damaged block of the output that they meet."""
    repaired = set()
    while True:
        try:
            return stages()
        except CorruptionError as error:
            ours = error.group.store in [plan.output.store(name).folder for name in STORES]
            if not ours or (error.group, error.block) in repaired:
                raise
            repaired.add((error.group, error.block))
            runner.discard(error)
            runner.verify = True  # where there is some damage, there may be more


class _Pipeline:
    def __init__(self, runner: Runner, plan: Plan) -> None:
        self.runner, self.plan = runner, plan
        self.sandbox = Sandbox(runner.run_id, plan.image_timeout)
        self.model_store = plan.output.store("model")
        self.models: dict[str, StoredModel] = {}
        self.datasets = {name: ingest(runner, plan, name) for name in plan.parts}
        self.extractions: dict[str, ExtractionSpec] = {}

    def run(self) -> Metrics:
        self.runner.create(self.model_store)
        if self.plan.model:
            self._copy_model()
        self._decode()
        if not self.plan.model:
            self._train()
        metrics = Metrics(images={}, failed={}, tables=[])
        for name, dataset in self.datasets.items():
            metrics["images"][name] = len(dataset.part.split.images.names)
            metrics["failed"][name] = sum(len(block.errors) for block in dataset.blocks.values())
        for job in self.plan.jobs:
            info = self.models[job].load().info
            by_key(metrics)[job] = {"model": self.models[job].identity, "training": info.get("report") or {}}
            for note in info.get("notes", ()):
                self.runner.note(note)
        if "apply" in self.datasets:
            Prediction(self.runner, self.plan, self.datasets, self.models).run(metrics)
        self.runner.retire_the_rest(self.plan.model)
        return metrics

    def _copy_model(self) -> None:
        """The output keeps the model that made it."""
        assert self.plan.model is not None
        given = finished_models(self.plan.model)
        needed = self.plan.needed_models
        for name in dict.fromkeys(
            [*(v for job in needed for v in given[job].about["vocabularies"]), *needed]
        ):
            self.models[name] = StoredModel.of(
                *self.runner.run_local(copy_stage(given[name], self.model_store))
            )

    def _layers(self) -> list[str]:
        plan = self.plan
        if plan.model:
            return [layer for job in self.plan.needed_models for layer in self.models[job].about["layers"]]
        searched = search_layers(plan.search_settings) if "search" in plan.needed_models else ()
        return [*(plan.rescore.layers if plan.rescore else ()), *searched]

    def _decode(self) -> None:
        layers, datasets = self._layers(), list(self.datasets.values())
        kinds = sorted({BACKBONE_OF_LAYER[layer].name for layer in layers if layer in BACKBONE_OF_LAYER})
        if not self.plan.model:
            for features in kinds:
                self.models[features] = fit_vocabulary(
                    self.runner, self.plan, features, self.datasets, self.sandbox
                )
        detected = [each for each in datasets if each.part.detector and not each.part.detector.is_search]
        detector = detected[0].part.detector if detected else None
        revision = detector_revision(self.runner, detected, detector, self.sandbox) if detector else 0
        for dataset in datasets:
            on_pixels = detector if dataset.part.detector else None
            extraction = ExtractionSpec.of(
                layers, [self.models[features] for features in kinds], on_pixels, revision, self.plan.network
            )
            other = next((other for other in datasets if other is not dataset), None)
            decode_images(self.runner, dataset, extraction, self.sandbox, other)
            self.extractions[dataset.name] = extraction
            if on_pixels:
                untrained_labels(self.runner, self.plan, dataset)  # stops if none is trained

    def _train(self) -> None:
        plan, train = self.plan, self.datasets["train"]
        trainer = Trainer(self.runner, plan, self.datasets, self.extractions["train"])
        stages = [trainer.searcher(self.model_store)] if "search" in plan.needed_models else []
        version = None
        if train.part.detector and train.part.detector.is_search:
            # A searcher's scores on its own training images are too good: each half gets the other's.
            names = train.part.split.images.names
            if self.runner.dry_run and not all(
                manifest.variables for manifest in train.manifests["decoded"].values()
            ):
                groups = np.arange(len(names))
            else:
                groups = image_groups(
                    list(train.blocks.values()), len(names), train.part.group_names(range(len(names)))
                )
            half = halves(names, groups, plan.seed)
            others = [trainer.searcher(train.store, f"search_for_half_{h}", half != h) for h in (0, 1)]
            searchers = list(trainer.fit(others).values())
            version = detect_by_search(self.runner, train, searchers, plan.search_settings, half)
        if plan.rescore is not None:
            stages.append(trainer.rescorer(self.model_store, version))
        self.models |= trainer.fit(stages)
