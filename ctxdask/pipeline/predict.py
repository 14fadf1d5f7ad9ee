"""The stages that apply fitted models to [apply]'s images, and their order."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, cast

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.errors import InputError
from ctxdask.core.messages import format_names, pluralize
from ctxdask.execution.runner import Runner
from ctxdask.pipeline.block import ImageBlock
from ctxdask.pipeline.block_stage import DerivedStage
from ctxdask.pipeline.dataset import BlockedDataset
from ctxdask.pipeline.evaluate import evaluate_table, figures
from ctxdask.pipeline.judged import judged_boxes
from ctxdask.pipeline.metrics import JobMetrics, Metrics, by_key
from ctxdask.pipeline.models import TRAINING_DIGESTS, StoredModel
from ctxdask.pipeline.near_duplicates import grouped_images
from ctxdask.pipeline.pack import pack_table
from ctxdask.pipeline.plan import Plan
from ctxdask.pipeline.rescore import load_rescorer, rescoring_stage
from ctxdask.pipeline.sample import covered_slots
from ctxdask.pipeline.search import Search, detect_by_search
from ctxdask.pipeline.searchers import load_searcher
from ctxdask.rescoring.leakage import shift_warning
from ctxdask.rescoring.refinement.model import CANNOT_REFINE
from ctxdask.store.root import Store
from ctxdask.store.schema import FOUND, REFINED, RESCORED, ResultTable

_IMAGES_COMPARED = 8192  # with the training images, for the detector's confidence


def untrained_labels(runner: Runner, plan: Plan, dataset: BlockedDataset) -> list[str]:
    """The labels that have detections to keep, and that the model does not know."""
    part = dataset.part
    wanted = plan.only_labels or part.counts.detections
    counts = Counter({label: part.counts.detections[label] for label in wanted})
    for manifest in dataset.manifests["detections"].values():
        for label, boxes in manifest.notes.get("labels", {}).items():
            counts[part.rename.get(label, label)] += boxes
    others = sorted((+counts).keys() - set(plan.labels))
    if others and len(others) == len(+counts):
        raise InputError(
            f"The detector's labels ({format_names(others)}) match none of the job's "
            f"({format_names(plan.labels)}). Map them with `rename` under [{dataset.name}]."
        )
    kept = [label for label in others if label in (plan.only_labels or others)]
    if kept and dataset.name == "apply":
        runner.note(
            f"{sum(counts[label] for label in kept):,} detections keep the detector's own order, "
            f"because the training truth lacks their labels: {format_names(kept)}."
        )
    return kept


def _covered_digests(block: ImageBlock) -> np.ndarray:
    return block.read("decoded", ["digest"])["digest"][covered_slots(block)]


def _shift_warning(model: StoredModel, rename: Mapping[str, str], blocks: Sequence[ImageBlock]) -> str | None:
    rows, tables = grouped_images(blocks, None), []
    for block in blocks:
        place, own = np.zeros(block.slots, np.int32), rows["block"] == block.number
        place[rows["slot"][own]] = np.flatnonzero(own)
        boxes = block.boxes("detections", model.about["labels"], rename)
        tables.append(replace(boxes, image=place[boxes.image]))
    return shift_warning(model.load(), Boxes.join(tables), len(rows["name"]), rows["group"])


class _Result(NamedTuple):
    """A table whose blocks are computed, and how to pack it."""

    table: ResultTable
    labels: Sequence[str]
    calibrated: bool
    top: int | None = None
    parts: Sequence[str] = ()


@dataclass(frozen=True)
class Prediction:
    runner: Runner
    plan: Plan
    datasets: Mapping[str, BlockedDataset]
    models: Mapping[str, StoredModel]

    def block_stages(self) -> list[DerivedStage]:
        """Those that can follow a block's decoding at once."""
        part, stages = self.datasets["apply"].part, []
        detects = part.has_detections or (part.detector and not part.detector.is_search)
        if self.plan.rescore is not None and "rescore" in self.models and detects:
            stages.append(self._rescoring())
        if self.plan.search is not None and "search" in self.models:
            stages += [] if self._searching.by_ceiling else [self._searching.stage()[0]]
        return stages

    def refinement(self) -> dict[str, Any] | None:
        """The refinement's training report, if the job refines."""
        settings = self.plan.rescore
        if settings is None or settings.refine is False:
            return None
        report = self.models["rescore"].load().info.get("refinement")
        if report is None and settings.refine and self.plan.model:
            raise InputError(CANNOT_REFINE)
        return report

    def run(self, metrics: Metrics) -> None:
        """Make the result tables, and add their figures to `metrics`."""
        plan, apply = self.plan, self.datasets["apply"]
        if apply.part.detector and apply.part.detector.is_search:
            detect_by_search(self.runner, apply, [self.models["search"]], plan.search_settings)
        results = self._rescore() if plan.rescore is not None and "detections" in apply.manifests else []
        if plan.search is not None:
            metrics["search"]["work"] = self._searching.run(self.runner, apply)
            calibrated = load_searcher(self.models["search"]).calibrated
            results.append(_Result(FOUND, plan.labels, calibrated, self._top))
        self._pack_and_evaluate(results, metrics)

    @property
    def _is_evaluated(self) -> bool:
        part = self.datasets["apply"].part
        return part.has_truth and part.complete

    def _rescoring(self) -> DerivedStage:
        rename, refines = self.datasets["apply"].part.rename, self.refinement() is not None
        return rescoring_stage(self.models["rescore"], self.plan.only_labels, rename, refines)

    def _rescore(self) -> list[_Result]:
        apply, rescorer = self.datasets["apply"], load_rescorer(self.models["rescore"])
        labels = [*self.plan.labels, *untrained_labels(self.runner, self.plan, apply)]
        self._rescoring().run(self.runner, apply)
        self._compare_with_training_detections()
        rescored = _Result(RESCORED, labels, rescorer.calibrated, parts=rescorer.parts)
        return [rescored, *[_Result(REFINED, labels, rescorer.calibrated)] * (self.refinement() is not None)]

    @property
    def _top(self) -> int | None:
        top = self.plan.search_settings.top
        return None if top == "all" else top

    @cached_property
    def _searching(self) -> Search:
        kept = None if self._is_evaluated else self._top  # evaluation needs every image's best boxes
        judged = judged_boxes(self.runner, self.datasets, self.plan.labels)
        return Search(self.models["search"], self.plan.search_settings, kept, judged)

    def _pack_and_evaluate(self, results: Sequence[_Result], metrics: Metrics) -> None:
        runner, apply = self.runner, self.datasets["apply"]
        for table, labels, calibrated, top, parts in results:
            model, job = self.models[table.model], by_key(metrics)[table.metrics_key]
            attributes = {"model": model.identity, "calibrated": calibrated}
            job["rows"] = pack_table(runner, apply, table, labels, attributes, top, parts).shape("score")[0]
            metrics["tables"].append(table.name)
            if self._is_evaluated:
                trained_on = self._training_digests(table.model)
                done = evaluate_table(runner, self.plan, apply, trained_on, table, labels, calibrated, model)
                job.update(cast(JobMetrics, figures(done)))
            if left_out := job.get("left_out"):
                self.runner.note(
                    f"The metrics leave out {pluralize(left_out, 'image')} that the model was trained on."
                )
            if note := job.get("note"):
                self.runner.note(f"[apply] {note}")

    def _training_digests(self, job: str) -> np.ndarray:
        """The hashes of the images that have truth under [train], or that a given model was fitted on."""
        if train := self.datasets.get("train"):
            return np.sort(train.survey(self.runner, _covered_digests, np.concatenate))
        fitted = self.models[job].load()
        if TRAINING_DIGESTS in fitted.parameters:
            return fitted[TRAINING_DIGESTS]
        # A model of format 1 does not hold them, but the output that it lies in does.
        assert self.plan.model is not None
        decoded = Store(self.plan.model.folder.parent / "train.zarr").group("decoded")
        digests = [
            decoded.read(block, ["digest"], manifest)["digest"]
            for block, manifest in decoded.manifests().items()
        ]
        if not digests:
            self.runner.note("The model does not list its training images, so the metrics may include them.")
        return np.unique(np.concatenate([np.empty(0, np.int64), *digests]))

    def _compare_with_training_detections(self) -> None:
        apply = self.datasets["apply"]
        blocks = list(apply.blocks.values())[:: -(-apply.n_images // _IMAGES_COMPARED)]
        with self.runner.partitioned("comparing detections", apply.is_small) as work:
            (note,) = work.map(partial(_shift_warning, self.models["rescore"], apply.part.rename), [blocks])
        if note:
            self.runner.note(note)
