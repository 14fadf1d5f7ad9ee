"""Scoring the results against the truth of [apply]."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.fitted import Step
from ctxdask.execution.runner import GraphStage, Runner
from ctxdask.metrics.comparison import Comparison, Scorer
from ctxdask.metrics.settings import EvaluateSettings
from ctxdask.pipeline.block import ImageBlock
from ctxdask.pipeline.dataset import BlockedDataset
from ctxdask.pipeline.gather import gather, image_groups, take_in_place
from ctxdask.pipeline.models import StoredModel
from ctxdask.pipeline.plan import Plan
from ctxdask.pipeline.rescore import load_rescorer
from ctxdask.rescoring.model import rescore_every_box
from ctxdask.store.group import BlockManifest, Group, fingerprint
from ctxdask.store.schema import RESCORED, ResultTable

_VERSION = 3


@dataclass(frozen=True)
class _Scoring:
    blocks: Sequence[ImageBlock]
    covered: np.ndarray  # by place in the job
    image_ids: np.ndarray | None  # COCO's, which break ties
    trained_on: np.ndarray  # the hashes of the training images' bytes
    named_groups: Sequence[str] | None  # by place in the job
    labels: Sequence[str]
    rename: Mapping[str, str]
    rule: EvaluateSettings
    seed: int
    model: StoredModel

    def _unseen(self) -> np.ndarray:
        """Whether each image's bytes differ from those of every training image."""
        digests = np.zeros(len(self.covered), np.int64)
        for block in self.blocks:
            digests[block.positions[block.live]] = block.read("decoded", ["digest"])["digest"][block.live]
        return ~np.isin(digests, self.trained_on) | (digests == 0)  # an unreadable file has no digest

    def write(self, target: Group, key: str, table: ResultTable, calibrated: bool) -> BlockManifest:
        scored = self.covered & self._unseen()
        result = Comparison(images=int(scored.sum()), left_out=int((self.covered & ~scored).sum()))
        if scored.any():
            result |= self._compare(scored, table, calibrated)
        return target.write(None, key, [], result)

    def _compare(self, scored: np.ndarray, table: ResultTable, calibrated: bool) -> Comparison:
        def in_name_order(group: str, rename: Mapping[str, str] | None = None) -> Boxes:
            boxes = gather(self.blocks, group, self.labels, rename)
            rows = np.flatnonzero(scored[boxes.image])
            return take_in_place(boxes, rows[np.argsort(boxes.image[rows], kind="stable")])

        groups = image_groups(self.blocks, len(scored), self.named_groups)
        scorer = Scorer(
            in_name_order("truth"), self.labels, self.rule, scored, groups, self.seed, self.image_ids
        )
        before = in_name_order(table.baseline, self.rename) if table.baseline else None
        result = scorer.compare(in_name_order(table.source), before, calibrated)
        if before is not None and table == RESCORED:
            probabilities = rescore_every_box(load_rescorer(self.model), None, before)[0]
            result["baselines"] = scorer.baselines(before, probabilities)
        return result


def figures(manifest: BlockManifest) -> Comparison:
    """An evaluation without its curves, which only the report needs."""
    return cast(Comparison, {key: value for key, value in manifest.notes.items() if key != "curves"})


def evaluate_table(
    runner: Runner,
    plan: Plan,
    apply: BlockedDataset,
    trained_on: np.ndarray,
    table: ResultTable,
    labels: Sequence[str],
    calibrated: bool,
    model: StoredModel,
) -> BlockManifest:
    """A table's metrics on the images that the model was not trained on, as the notes of a group."""
    named = apply.part.group_names(range(len(apply.part.split.images))) if apply.part.group else None
    covered = apply.part.split.covered & ~apply.part.split.partial
    scoring = _Scoring(
        list(apply.blocks.values()),
        covered,
        apply.part.split.image_order,
        trained_on,
        named,
        labels,
        apply.part.rename,
        plan.rule,
        plan.seed,
        model,
    )
    key = fingerprint(
        _VERSION,
        apply.fingerprint([table.source, "truth"]),
        covered,
        scoring.image_ids,
        trained_on,
        named,
        plan.rule.model_dump(mode="json"),
        plan.seed,
    )

    def graph(group: Group) -> list[Step]:
        return [Step("evaluate", partial(scoring.write, group, key, table, calibrated))]

    stage = GraphStage(apply.store, table.metrics_group, key, graph, attributes=figures)
    return runner.run_graphs("evaluating", [stage])[0].manifest
