"""The order of the stages."""

from collections.abc import Callable

from ctxdask.detectors.loader import Detector
from ctxdask.execution.runner import Runner
from ctxdask.execution.sandbox import Sandbox
from ctxdask.features import BACKBONE_OF_LAYER
from ctxdask.metrics.comparison import Comparison
from ctxdask.pipeline.catalog import write_catalog, write_label_ids
from ctxdask.pipeline.copy_model import copy_stage
from ctxdask.pipeline.dataset import BlockedDataset
from ctxdask.pipeline.evaluate import figures
from ctxdask.pipeline.extract.detector_check import detector_revision
from ctxdask.pipeline.extract.spec import ExtractionSpec
from ctxdask.pipeline.extract.stage import decode_images
from ctxdask.pipeline.ingest import ingest
from ctxdask.pipeline.metrics import Metrics, by_key
from ctxdask.pipeline.models import StoredModel, finished_models
from ctxdask.pipeline.near_duplicates import training_halves
from ctxdask.pipeline.plan import Plan
from ctxdask.pipeline.predict import Prediction, untrained_labels
from ctxdask.pipeline.search import detect_by_search
from ctxdask.pipeline.train import Trainer, search_layers
from ctxdask.pipeline.vocabulary import fit_vocabulary
from ctxdask.store.group import CorruptionError
from ctxdask.store.output import STORES


def run_stages(runner: Runner, plan: Plan) -> Metrics:
    """Bring a job's output up to date, and return its metrics."""
    return _Pipeline(runner, plan).run()


def repairing(runner: Runner, stages: Callable[[], Metrics]) -> Metrics:
    """Run `stages`, and again after discarding any damaged block of the output that they meet."""
    repaired = set()
    while True:
        try:
            return stages()
        except CorruptionError as error:
            ours = error.group.store in [runner.output.store(name).folder for name in STORES]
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
        self.search_figures = Comparison()
        self.detector_revision = 0
        self.prediction = Prediction(runner, plan, self.datasets, self.models)

    def run(self) -> Metrics:
        self.runner.create(self.model_store)
        if self.plan.model:
            self._copy_model()
        self._prepare()
        if self.plan.model:
            self._decode("apply")
        else:
            self._train()
        metrics = Metrics(images={}, failed={}, tables=[])
        for name, dataset in self.datasets.items():
            metrics["images"][name] = dataset.n_images
            metrics["failed"][name] = sum(len(block.errors) for block in dataset.blocks.values())
        for job in self.plan.jobs:
            info = self.models[job].load().info
            by_key(metrics)[job] = {"model": self.models[job].identity, "training": info.get("report") or {}}
            for note in info.get("notes", ()):
                self.runner.note(note)
        if (refinement := self.prediction.refinement()) is not None:
            metrics["refine"] = {"model": self.models["rescore"].identity, "training": refinement}
        if self.search_figures:
            metrics["search"]["out_of_fold"] = self.search_figures
        if "apply" in self.datasets:
            self.prediction.run(metrics)
        for name, dataset in self.datasets.items():
            write_catalog(self.runner, dataset, self.extractions[name].versions)
        if "apply" in self.datasets:
            write_label_ids(self.runner, self.datasets)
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
        """Those that the fitted models read, and that training the others will."""
        plan = self.plan
        wanted = {
            "rescore": plan.rescore.layers if plan.rescore else (),
            "search": search_layers(plan.search_settings),
        }
        wanted |= {job: self.models[job].about["layers"] for job in wanted.keys() & self.models.keys()}
        return [layer for job in plan.needed_models for layer in wanted[job]]

    def _backbones(self) -> list[str]:
        return sorted(
            {BACKBONE_OF_LAYER[layer].name for layer in self._layers() if layer in BACKBONE_OF_LAYER}
        )

    def _prepare(self) -> None:
        """Settle what extraction depends on: the vocabularies, and whether the detector has changed."""
        for features in () if self.plan.model else self._backbones():
            self.models[features] = fit_vocabulary(
                self.runner, self.plan, features, self.datasets, self.sandbox
            )
        if detected := [each for each in self.datasets.values() if _detector_on_pixels(each)]:
            detector = detected[0].part.detector
            assert detector is not None
            self.detector_revision = detector_revision(self.runner, detected, detector, self.sandbox)

    def _decode(self, name: str) -> None:
        if name not in self.datasets or name in self.extractions:
            return
        dataset, vocabularies = self.datasets[name], [self.models[features] for features in self._backbones()]
        detector = _detector_on_pixels(dataset)
        extraction = self.extractions[name] = ExtractionSpec.of(
            self._layers(), vocabularies, detector, self.detector_revision, self.plan.network
        )
        other = next((other for other in self.datasets.values() if other is not dataset), None)
        later = self.prediction.block_stages() if name == "apply" and not self.runner.dry_run else []
        decode_images(self.runner, dataset, extraction, self.sandbox, other, later)
        if detector:
            untrained_labels(self.runner, self.plan, dataset)  # stops if none is trained

    def _train(self) -> None:
        """Models come before [apply] where they can, so that each of its blocks takes one task.

        The rescorer also tells which layers [apply] needs: those of the cues that it keeps.
        """
        plan, train, runner = self.plan, self.datasets["train"], self.runner
        self._decode("train")
        if not train.is_stored:
            self._decode("apply")  # a dry run ends at training, and should count these images
            runner.needs_results("training", plan.needed_models)
        trainer = Trainer(runner, plan, self.datasets, self.extractions["train"])
        stages = [trainer.rescorer(self.model_store, self._detect_by_search(trainer))] if plan.rescore else []
        searches = "search" in plan.needed_models
        if searches and not trainer.search_needs_collection():
            stages.append(trainer.searcher(self.model_store))
        if runner.dry_run and not all(map(runner.current, stages)):
            self._decode("apply")
        # Two deep samples would not fit in memory together.
        for together in [[stage] for stage in stages] if plan.is_deep else [stages]:
            self.models |= trainer.fit(together)
        self._decode("apply")
        if searches and "search" not in self.models:
            self.models |= trainer.fit([trainer.searcher(self.model_store)])
        if plan.search is not None and "apply" not in self.datasets and train.part.complete:
            (done,) = runner.run_graphs("validating the search", [trainer.search_validation()])
            self.search_figures = figures(done.manifest)

    def _detect_by_search(self, trainer: Trainer) -> str | None:
        """If the search is the detector, give the training images its boxes, and return their version."""
        plan, train = self.plan, self.datasets["train"]
        if not (train.part.detector and train.part.detector.is_search):
            return None
        self._decode("apply")  # a searcher may learn from the collection
        # A searcher's scores on its own training images are too good: each half gets the other's.
        halves = training_halves(self.runner, train, plan.seed)
        others = [trainer.searcher(train.store, f"search_for_half_{h}", halves[1 - h]) for h in (0, 1)]
        searchers = list(trainer.fit(others).values())
        return detect_by_search(self.runner, train, searchers, plan.search_settings, halves)


def _detector_on_pixels(dataset: BlockedDataset) -> Detector | None:
    detector = dataset.part.detector
    return None if detector is None or detector.is_search else detector
