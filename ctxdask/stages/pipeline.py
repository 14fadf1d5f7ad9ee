"""The order of the stages."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ctxdask.core.boxes import Boxes, Flag
from ctxdask.core.errors import InputError
from ctxdask.core.fitted import Step
from ctxdask.core.text import some
from ctxdask.rescoring.overfit import seen_training_note
from ctxdask.stages.decode import decode_images
from ctxdask.stages.evaluate import evaluation_stage, figures
from ctxdask.stages.inventory import Collection, take_inventory
from ctxdask.stages.models import FEATURES_OF_LAYER, StoredModel, finished_models
from ctxdask.stages.pack import gather, pack_stage
from ctxdask.stages.plan import Plan
from ctxdask.stages.recipe import Recipe
from ctxdask.stages.rescore import load_rescorer, rescore_blocks
from ctxdask.stages.runner import Runner, WholeStage
from ctxdask.stages.sandbox import Sandbox
from ctxdask.stages.search import detect_by_search, half_of, load_searcher, search_blocks
from ctxdask.stages.training import Trainer, copy_stage, search_layers
from ctxdask.stages.vocabulary import fit_vocabulary
from ctxdask.store.group import DamageError, fingerprint

_BLOCKS_COMPARED = 8


def run_stages(runner: Runner, plan: Plan) -> dict[str, Any]:
    """Bring the output up to date, and return its metrics. Damage met on the way is repaired."""
    repaired = set()
    while True:
        try:
            return _Pipeline(runner, plan).run()
        except DamageError as error:
            ours = error.group.store.url.startswith(f"{plan.output.folder.url}/")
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
        self.collections = {name: take_inventory(runner, plan, name) for name in plan.parts}
        self.recipes: dict[str, Recipe] = {}

    def run(self) -> dict[str, Any]:
        self.runner.create(self.model_store)
        if self.plan.model:
            self._copy_model()
        self._decode()
        if not self.plan.model:
            self._train()
        metrics: dict[str, Any] = {"images": {}, "failed": {}, "tables": []}
        for name, collection in self.collections.items():
            metrics["images"][name] = len(collection.part.split.images.names)
            metrics["failed"][name] = sum(len(block.errors) for block in collection.blocks.values())
        for job in self._jobs():
            info = self.models[job].load().info
            metrics[job] = {"model": self.models[job].identity, "training": info.get("report") or {}}
            for note in info.get("notes", ()):
                self.runner.note(note)
        if "apply" in self.collections:
            self._apply(metrics)
        return metrics

    def _jobs(self) -> list[str]:
        return [job for job in ("rescore", "search") if getattr(self.plan, job) is not None]

    def _copy_model(self) -> None:
        """The output keeps the model that made it."""
        assert self.plan.model is not None
        given = finished_models(self.plan.model)
        needed = self.plan.needed_models
        for name in dict.fromkeys(
            [*(v for job in needed for v in given[job].about["vocabularies"]), *needed]
        ):
            mark = self.runner.run_here(copy_stage(given[name], self.model_store))
            self.models[name] = StoredModel.of(self.model_store.group(name), mark)

    def _layers(self) -> list[str]:
        plan = self.plan
        if plan.model:
            return [layer for job in self.plan.needed_models for layer in self.models[job].about["layers"]]
        searched = search_layers(plan.search_settings.features) if plan.needs_searcher else ()
        return [*(plan.rescore.layers if plan.rescore else ()), *searched]

    def _decode(self) -> None:
        layers, collections = self._layers(), list(self.collections.values())
        kinds = sorted({FEATURES_OF_LAYER[layer] for layer in layers if layer in FEATURES_OF_LAYER})
        if not self.plan.model:
            sources = collections[:1] if collections[0].part.complete else collections
            for features in kinds:
                self.models[features] = fit_vocabulary(
                    self.runner, self.plan, features, sources, self.sandbox
                )
        for collection in collections:
            detector = collection.part.detector
            on_pixels = detector if detector and not detector.is_search else None
            recipe = Recipe.of(layers, [self.models[features] for features in kinds], on_pixels)
            other = next((other for other in collections if other is not collection), None)
            decode_images(self.runner, collection, recipe, self.sandbox, other)
            self.recipes[collection.name] = recipe
            if on_pixels:
                self._untrained_labels(collection)  # refuses a detector that has no trained label

    def _untrained_labels(self, collection: Collection) -> list[str]:
        """The labels that have detections to keep, and that the model does not know."""
        part, plan = collection.part, self.plan
        counts: Counter[str] = Counter()
        if part.split.detections is not None:
            counts.update(
                dict(zip(part.split.labels, np.bincount(part.split.detections.label).tolist(), strict=False))
            )
        for mark in collection.marks["detections"].values():
            for label, count in mark.notes.get("labels", {}).items():
                counts[part.rename.get(label, label)] += count
        others = sorted((+counts).keys() - set(plan.labels))
        if others and len(others) == len(+counts):
            raise InputError(
                f"The detector's labels ({some(others)}) match none of the job's ({some(plan.labels)}). "
                f"Map them with `rename` under [{collection.name}]."
            )
        kept = [label for label in others if label in (plan.only_labels or others)]
        if kept and collection.name == "apply":
            self.runner.note(
                f"{sum(counts[label] for label in kept):,} detections keep the detector's own order, "
                f"because the training truth lacks their labels: {some(kept)}."
            )
        return kept

    def _train(self) -> None:
        plan, train = self.plan, self.collections["train"]
        trainer = Trainer(self.runner, plan, self.collections, self.recipes["train"])
        stages = [trainer.searcher(self.model_store)] if plan.needs_searcher else []
        version = None
        if train.part.detector and train.part.detector.is_search:
            # A searcher's scores on its own training images are too good: each half gets the other's.
            halves = np.array([half_of(name, plan.seed) for name in train.part.split.images.names])
            others = [trainer.searcher(train.store, f"search_for_half_{h}", halves != h) for h in (0, 1)]
            searchers = list(trainer.fit(others).values())
            version = detect_by_search(self.runner, train, searchers, plan.search_settings, plan.seed)
        if plan.rescore is not None:
            stages.append(trainer.rescorer(self.model_store, version))
        self.models |= trainer.fit(stages)

    def _apply(self, metrics: dict[str, Any]) -> None:
        plan, apply = self.plan, self.collections["apply"]
        if apply.part.detector and apply.part.detector.is_search:
            detect_by_search(self.runner, apply, [self.models["search"]], plan.search_settings, plan.seed)
        evaluated = apply.part.split.truth is not None and apply.part.complete
        packs: list[WholeStage] = []
        evaluations: dict[str, WholeStage] = {}

        def finish(
            job: str, source: str, target: str, labels: Sequence[str], calibrated: bool, **how: Any
        ) -> None:
            attributes = {"model": self.models[job].identity, "calibrated": calibrated}
            packs.append(pack_stage(apply, source, target, labels, attributes, **how))
            if evaluated:
                train, group = self.collections.get("train"), f"{target}_metrics"
                evaluations[job] = evaluation_stage(plan, apply, train, source, group, labels, calibrated)

        if plan.rescore is not None and "detections" in apply.marks:
            labels = [*plan.labels, *self._untrained_labels(apply)]
            rescore_blocks(self.runner, apply, self.models["rescore"], labels)
            self._compare_with_training_detections()
            rescorer = load_rescorer(self.models["rescore"])
            finish("rescore", "scored", "rescored", labels, rescorer.calibrated, parts=rescorer.parts)
        if plan.search is not None:
            model, top = self.models["search"], None if plan.search.top == "all" else plan.search.top
            # Evaluation scores every image's best boxes, so it can discard none.
            counts = search_blocks(
                self.runner, apply, model, plan.search, None if evaluated else top, self._judged()
            )
            metrics["search"]["work"] = counts
            finish("search", "candidates", "found", plan.labels, load_searcher(model).calibrated, top=top)
        marks = self.runner.run_whole("packing and evaluating", [*evaluations.values(), *packs])
        for job, mark in zip(evaluations, marks, strict=False):
            metrics[job] |= figures(mark)
            if mark.notes["left_out"]:
                self.runner.note(
                    f"The metrics leave out {mark.notes['left_out']} images that are also in [train]."
                )
        metrics["tables"] = [pack.group for pack in packs]
        self._store_source_ids()

    def _compare_with_training_detections(self) -> None:
        apply = self.collections["apply"]
        blocks = list(apply.blocks.values())
        blocks = blocks[:: -(-len(blocks) // _BLOCKS_COMPARED)] if len(blocks) > 64 else blocks
        detections = gather(blocks, "detections", self.plan.labels, apply.part.rename)
        images = sum(len(block.live) for block in blocks)
        if note := seen_training_note(self.models["rescore"].load(), detections, images):
            self.runner.note(note)

    def _judged(self) -> Boxes:
        """The partial labels and verdicts that lie in [apply]'s images, sorted by their places there."""
        train = self.collections.get("train")
        truth = train.part.split.truth if train else None
        if train is None or truth is None:
            return Boxes.of()
        partial = train.part.split.partial | (not train.part.complete)
        truth = truth[partial[truth.image] | (truth.flag == Flag.REJECTED)]
        places = train.places_of(self.collections["apply"]) if len(truth) else {}
        image = np.array([places.get(place, -1) for place in truth.image.tolist()], np.int32)
        judged = replace(truth, image=image)[image >= 0]
        return judged[np.argsort(judged.image, kind="stable")]

    def _store_source_ids(self) -> None:
        """Kept in a done mark and not in the root, which every reader parses."""
        apply = self.collections["apply"]
        ids = apply.part.split.source_ids
        write = Step("ids", partial(apply.store.group("source_ids").write, None, fingerprint(ids), [], ids))
        self.runner.run_here(WholeStage(apply.store, "source_ids", fingerprint(ids), lambda: [write]))
