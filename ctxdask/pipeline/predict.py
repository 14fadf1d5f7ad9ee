"""The stages that apply fitted models to [apply]'s images, and their order."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from ctxdask.core.boxes import Boxes, Flag
from ctxdask.core.errors import InputError
from ctxdask.core.fitted import Step
from ctxdask.core.messages import format_names, pluralize
from ctxdask.execution.runner import GraphStage, Runner
from ctxdask.localize.settings import SearchSettings
from ctxdask.pipeline.dataset import BlockedDataset
from ctxdask.pipeline.evaluate import evaluate_table, figures
from ctxdask.pipeline.gather import gather, image_groups
from ctxdask.pipeline.metrics import JobMetrics, Metrics, by_key
from ctxdask.pipeline.models import TRAINING_DIGESTS, StoredModel
from ctxdask.pipeline.pack import pack_table
from ctxdask.pipeline.plan import Plan
from ctxdask.pipeline.rescore import load_rescorer, rescore_blocks
from ctxdask.pipeline.search import detect_by_search, search_blocks
from ctxdask.pipeline.searchers import load_searcher
from ctxdask.rescoring.leakage import shift_warning
from ctxdask.store.group import Group, fingerprint
from ctxdask.store.root import Store
from ctxdask.store.schema import FOUND, REFINED, RESCORED, ResultTable

_BLOCKS_COMPARED = 64


def untrained_labels(runner: Runner, plan: Plan, dataset: BlockedDataset) -> list[str]:
    """The labels that have detections to keep, and that the model does not know."""
    part = dataset.part
    counts: Counter[str] = Counter()
    if part.split.detections is not None:
        counts.update(
            dict(zip(part.split.labels, np.bincount(part.split.detections.label).tolist(), strict=False))
        )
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

    def run(self, metrics: Metrics) -> None:
        """Make the result tables, and add their figures to `metrics`."""
        plan, apply = self.plan, self.datasets["apply"]
        if apply.part.detector and apply.part.detector.is_search:
            detect_by_search(self.runner, apply, [self.models["search"]], plan.search_settings)
        rescores = plan.rescore is not None and "detections" in apply.manifests
        results = self._rescore("refine" in metrics) if rescores else []
        if plan.search is not None:
            results.append(self._search(plan.search, metrics["search"]))
        self._pack_and_evaluate(results, metrics)
        self._store_source_ids()

    @property
    def _is_evaluated(self) -> bool:
        part = self.datasets["apply"].part
        return part.split.truth is not None and part.complete

    def _rescore(self, refines: bool) -> list[_Result]:
        apply, model = self.datasets["apply"], self.models["rescore"]
        labels = [*self.plan.labels, *untrained_labels(self.runner, self.plan, apply)]
        rescore_blocks(self.runner, apply, model, labels, refines)
        self._compare_with_training_detections()
        rescorer = load_rescorer(model)
        rescored = _Result(RESCORED, labels, rescorer.calibrated, parts=rescorer.parts)
        return [rescored, *[_Result(REFINED, labels, rescorer.calibrated)] * refines]

    def _search(self, settings: SearchSettings, metrics: JobMetrics) -> _Result:
        model, top = self.models["search"], None if settings.top == "all" else settings.top
        kept = None if self._is_evaluated else top  # evaluation needs every image's best boxes
        metrics["work"] = search_blocks(
            self.runner, self.datasets["apply"], model, settings, kept, self._judged()
        )
        return _Result(FOUND, self.plan.labels, load_searcher(model).calibrated, top)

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
            return np.sort(train.digests(np.flatnonzero(train.part.split.covered)))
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
        blocks = list(apply.blocks.values())
        blocks = blocks[:: -(-len(blocks) // _BLOCKS_COMPARED)]
        detections = gather(blocks, "detections", self.plan.labels, apply.part.rename)
        images = sum(len(block.live) for block in blocks)
        groups = image_groups(blocks, len(apply.part.split.images), None)
        if note := shift_warning(self.models["rescore"].load(), detections, images, groups):
            self.runner.note(note)

    def _judged(self) -> Boxes:
        """The partial labels and verdicts that lie in [apply]'s images, sorted by their places there."""
        train = self.datasets.get("train")
        truth = train.part.split.truth if train else None
        if train is None or truth is None:
            return Boxes.of()
        partial = train.part.split.partial | (not train.part.complete)
        truth = truth[partial[truth.image] | np.isin(truth.flag, [Flag.REJECTED, Flag.IGNORED])]
        places = train.match_images(self.datasets["apply"]) if len(truth) else {}
        image = np.array([places.get(place, -1) for place in truth.image.tolist()], np.int32)
        judged = replace(truth, image=image)[image >= 0]
        return judged[np.argsort(judged.image, kind="stable")]

    def _store_source_ids(self) -> None:
        """Kept in a done mark and not in the root, which every reader parses."""
        apply = self.datasets["apply"]
        ids = apply.part.split.source_ids

        def graph(group: Group) -> list[Step]:
            return [Step("ids", partial(group.write, None, fingerprint(ids), [], ids))]

        self.runner.run_local(GraphStage(apply.store, "source_ids", fingerprint(ids), graph))
