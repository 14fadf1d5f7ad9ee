"""Fitting the rescorer and the searcher on the workers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ctxdask.core.fitted import Fitted, Parameter, Step
from ctxdask.core.scene import MAP_SIDE
from ctxdask.execution.runner import GraphStage, Runner
from ctxdask.features import BACKBONE_OF_LAYER, BACKBONES, FeatureSpec
from ctxdask.fewshot import training as fewshot_training
from ctxdask.fewshot.cells import CELL_LAYER
from ctxdask.fewshot.network import NETWORK
from ctxdask.fewshot.summary import SUMMARY_LAYER
from ctxdask.localize import training as search_training
from ctxdask.localize.settings import TRAINING_KEYS, SearchSettings
from ctxdask.pipeline.background import background_stage
from ctxdask.pipeline.choice import represent_collection
from ctxdask.pipeline.dataset import BlockedDataset
from ctxdask.pipeline.extract.spec import ExtractionSpec
from ctxdask.pipeline.models import (
    TRAINING_DIGESTS,
    StoredModel,
    model_attributes,
)
from ctxdask.pipeline.plan import Plan
from ctxdask.pipeline.sample import Sample
from ctxdask.pipeline.search_validation import validation_stage
from ctxdask.pipeline.selection import Slots
from ctxdask.rescoring import training as rescore_training
from ctxdask.store.group import BlockManifest, Group, fingerprint
from ctxdask.store.models import write_model
from ctxdask.store.root import Store


def search_layers(settings: SearchSettings) -> tuple[str, ...]:
    return (*BACKBONES[settings.features].layers, *[SUMMARY_LAYER] * settings.is_few_shot)


def _save(
    group: Group, key: str, about: Mapping[str, Any], digests: np.ndarray, fitted: Fitted
) -> BlockManifest:
    seen = Parameter(("training_image",), np.sort(digests), "A hash of each training image's bytes")
    about = {**about, "layers": fitted.info.get("layers", about["layers"])}  # a model may need fewer
    return write_model(
        group, key, replace(fitted, parameters={**fitted.parameters, TRAINING_DIGESTS: seen}), about
    )


@dataclass(frozen=True)
class Trainer:
    runner: Runner
    plan: Plan
    datasets: Mapping[str, BlockedDataset]
    extraction: ExtractionSpec

    def searcher(self, store: Store, group: str = "search", among: Slots | None = None) -> GraphStage:
        return self._stage(store, group, *self._search_training(among))

    def search_needs_collection(self) -> bool:
        """Whether it learns from the images of [apply] too, as it does from few or partial labels."""
        complete = self._search_sample.complete
        return not (
            represent_collection(complete) if self.plan.search_settings.is_few_shot else complete.any()
        )

    @cached_property
    def _search_sample(self) -> Sample:
        return self._sample(search_layers(self.plan.search_settings))

    def search_validation(self) -> GraphStage:
        """The search's figures out of fold, as the notes of a group of train.zarr."""
        sample, steps, version, chosen, versions = self._search_training()
        how = self.plan.rule, self.plan.search_settings.per_image
        key = fingerprint(
            version, chosen, how[0].model_dump(mode="json"), how[1], sample.fingerprint(versions)
        )
        return validation_stage(sample, steps, key, *how)

    def _search_training(
        self, among: Slots | None = None
    ) -> tuple[Sample, Sequence[Step], int, Mapping[str, Any], Mapping[str, str]]:
        plan, settings = self.plan, self.plan.search_settings
        chosen = settings.model_dump(mode="json", include=set(TRAINING_KEYS))
        sample = self._sample(search_layers(settings), among=among) if among else self._search_sample
        if not settings.is_few_shot and not sample.complete.any():
            sample = sample.with_unlabelled(self.runner, self.datasets.get("apply", sample.train))
        versions = dict(self.extraction.versions)
        if not settings.is_few_shot:
            steps = search_training.training_steps(settings, plan.rule, plan.labels)
            return sample, steps, search_training.VERSION, chosen, versions
        encoder = self.extraction.vocabularies[CELL_LAYER]
        background = None if represent_collection(sample.complete) else self._background(encoder)
        versions[SUMMARY_LAYER] += background.identity if background else ""
        steps = fewshot_training.training_steps(
            settings, plan.rule, plan.labels, encoder.load(), background.load() if background else None
        )
        return sample, steps, fewshot_training.VERSION, chosen, versions

    def _background(self, encoder: StoredModel) -> StoredModel:
        """That of the images to be searched: their index's own, so that a job finds what a query does."""
        pool = self.datasets.get("apply", self.datasets["train"])
        index = pool.part.index
        shared = index and index.catalog.versions.get(CELL_LAYER) == self.extraction.versions[CELL_LAYER]
        if index and shared and (stored := index.background()):
            return stored
        return StoredModel.of(
            *self.runner.run_graphs("background", [background_stage(self.runner, pool, encoder)])[0]
        )

    def rescorer(self, store: Store, detections_version: str | None) -> GraphStage:
        """`detections_version` stands for detections that neither a file nor the pass over pixels gave."""
        plan, settings = self.plan, self.plan.rescore
        assert settings is not None
        sample = self._sample(settings.layers, with_detections=True)
        encoder = self.extraction.vocabularies.get(CELL_LAYER)
        steps = rescore_training.training_steps(
            settings, plan.rule, plan.labels, encoder.load() if encoder else None
        )
        versions = {"detections": detections_version or "", **self.extraction.versions}
        if "search" in settings.fitted_cues:
            versions[CELL_LAYER] += NETWORK
        chosen = settings.model_dump(mode="json")
        return self._stage(store, "rescore", sample, steps, rescore_training.VERSION, chosen, versions)

    def fit(self, stages: Sequence[GraphStage]) -> dict[str, StoredModel]:
        return {done.group.name: StoredModel.of(*done) for done in self.runner.run_graphs("training", stages)}

    def _sample(self, layers: Sequence[str], **how: Any) -> Sample:
        image_bytes = sum(map(self._layer_bytes, layers))
        return Sample.choose(
            self.runner, self.datasets["train"], layers, image_bytes, self.plan.labels, self.plan.seed, **how
        )

    def _layer_bytes(self, layer: str) -> int:
        """Of a 4:3 image."""
        form = self.extraction.formats[layer]
        cells = 1
        if not form.shape and (form.is_map or BACKBONE_OF_LAYER[layer].layers[layer].per_cell):
            side = (
                MAP_SIDE if form.is_map else FeatureSpec.of(self.extraction.vocabularies[layer].load()).cells
            )
            cells = side * side * 3 // 4
        return cells * form.channels * np.dtype(form.dtype).itemsize

    def _stage(
        self, store: Store, group: str, sample: Sample, steps: Sequence[Step], version: int,
        settings: Mapping[str, Any], versions: Mapping[str, str],
    ) -> GraphStage:  # fmt: skip
        read = [model for layer, model in self.extraction.vocabularies.items() if layer in sample.layers]
        about = {
            "version": version,
            "labels": self.plan.labels,
            "layers": sample.layers,
            "vocabularies": {model.group.name: model.identity for model in read},
            "settings": settings,
            "rule": self.plan.rule.model_dump(mode="json"),
            "training_images": len(sample.complete),
            "has_detections": sample.with_detections,
        }
        if conventions := self.plan.parts["train"].inputs.reading.conventions.for_model(
            sample.with_detections
        ):
            about["conventions"] = conventions
        key = fingerprint(about, sample.fingerprint(versions))

        def graph(target: Group) -> list[Step]:
            fitting = [
                Step(f"fit-{s.key}", s.run, ("sample", *(f"fit-{n}" for n in s.dependencies))) for s in steps
            ]
            save = Step("save", partial(_save, target, key, about, sample.rows["digest"]), (fitting[-1].key,))
            return [*sample.steps(), *fitting, save]

        return GraphStage(store, group, key, graph, attributes=model_attributes)
