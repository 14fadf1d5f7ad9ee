"""The statistics of a collection that the deep search compares a label with."""

import itertools
from collections.abc import Sequence
from functools import partial

import numpy as np

from ctxdask.core.fitted import Step
from ctxdask.core.scene import Scene
from ctxdask.execution.runner import GraphStage, Runner
from ctxdask.execution.sorting import take
from ctxdask.fewshot.background import SAMPLE_SCENES, SAMPLE_SUMMARIES, fit_background
from ctxdask.fewshot.cells import CELL_LAYER
from ctxdask.fewshot.network import NETWORK
from ctxdask.fewshot.summary import SUMMARY_BYTES, SUMMARY_LAYER
from ctxdask.pipeline.block import ImageBlock
from ctxdask.pipeline.dataset import BlockedDataset
from ctxdask.pipeline.models import StoredModel, model_attributes
from ctxdask.pipeline.selection import first_by_hash, slots_by_block, usable_slots
from ctxdask.pipeline.stored_index import BACKGROUND
from ctxdask.store.group import BlockManifest, Group, fingerprint
from ctxdask.store.models import write_model

_BLOCKS_PER_TASK = 16

_Loaded = tuple[list[Scene], list[np.ndarray]]


def _load(requests: Sequence[tuple[ImageBlock, list[int], list[int]]]) -> _Loaded:
    scenes = [scene for block, slots, _ in requests if slots for scene in block.scenes([CELL_LAYER], slots)]
    return scenes, [summary for block, _, slots in requests for summary in block.layer(SUMMARY_LAYER, slots)]


def _fit(target: Group, key: str, encoder: StoredModel, *loaded: _Loaded) -> BlockManifest:
    scenes, summaries = (list(itertools.chain(*each)) for each in zip(*loaded, strict=True))
    return write_model(
        target, key, fit_background(encoder.load(), scenes, np.reshape(summaries, (-1, SUMMARY_BYTES))), {}
    )


def background_stage(runner: Runner, dataset: BlockedDataset, encoder: StoredModel) -> GraphStage:
    """Fit it on a sample of the dataset's images, and keep it in the dataset's store."""
    sample = first_by_hash(runner, dataset, usable_slots, 0, "training", SAMPLE_SUMMARIES, with_digests=True)
    key = fingerprint(NETWORK, encoder.identity, sample["digest"])

    def graph(target: Group) -> list[Step]:
        whole = slots_by_block(take(sample, slice(SAMPLE_SCENES)))
        requests = [
            (dataset.blocks[n], whole.get(n, []), slots) for n, slots in slots_by_block(sample).items()
        ]
        starts = range(0, len(requests), _BLOCKS_PER_TASK)
        loads = [Step(f"load-{n}", partial(_load, requests[n : n + _BLOCKS_PER_TASK])) for n in starts]
        return [
            *loads,
            Step(BACKGROUND, partial(_fit, target, key, encoder), tuple(step.key for step in loads)),
        ]

    return GraphStage(dataset.store, BACKGROUND, key, graph, attributes=model_attributes)
