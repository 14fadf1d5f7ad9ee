"""The SIFT codebook and the PCA of deep features. They last as long as their settings and images."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ctxdask.core.boxes import Flag
from ctxdask.core.errors import ImageError, InputError
from ctxdask.core.fitted import Step
from ctxdask.core.random import hash_order
from ctxdask.execution.runner import GraphStage, Runner
from ctxdask.execution.sandbox import Sandbox
from ctxdask.features import registry
from ctxdask.formats.images import image_size
from ctxdask.pipeline.dataset import BlockedDataset
from ctxdask.pipeline.extract.extractor import DescriptorSampler
from ctxdask.pipeline.extract.read import process_files, read_files
from ctxdask.pipeline.models import SAMPLE, StoredModel, model_attributes
from ctxdask.pipeline.plan import Plan
from ctxdask.store.group import BlockManifest, Group, fingerprint
from ctxdask.store.models import write_model

_IMAGES_PER_TASK = 16
_IMAGES_MEASURED = 200


def _suitable_cells(features: str, train: BlockedDataset, seed: int) -> int:
    split = train.part.split
    assert split.truth is not None
    truth = split.truth[split.truth.flag == Flag.COUNTED]
    labelled = np.unique(truth.image)
    places = labelled[hash_order((split.images.names[p] for p in labelled), seed, "cells")[:_IMAGES_MEASURED]]
    relative = [np.empty((0, 4))]
    for place, file in zip(places, train.files(places.tolist()), strict=True):
        (content,) = read_files(train.folder, [file])
        try:
            if isinstance(content, bytes):
                relative.append(truth.box[truth.image == place] / max(image_size(content)))
        except ImageError:
            continue  # the pass over pixels records it
    return registry.suitable_cells(features, np.concatenate(relative))


def _fit(
    group: Group, key: str, spec: registry.FeatureSpec, seed: int, rows: list[str], *batches: list
) -> BlockManifest:
    results = [result for batch in batches for _, result in batch]
    samples = [result for result in results if not isinstance(result, ImageError)]
    used = [row for row, result in zip(rows, results, strict=True) if not isinstance(result, ImageError)]
    if results and not samples:
        raise InputError(f"None of {len(results)} sampled [train] images could be used: {results[0]}")
    descriptors = np.concatenate(samples) if samples else np.empty((0, 0))
    return write_model(group, key, registry.fit_vocabulary(spec, descriptors, seed), {SAMPLE: used})


def _row_names(dataset: BlockedDataset, places: Sequence[int]) -> list[str]:
    """What identifies these images' rows in the image table, for as long as they are live."""
    wanted = dict.fromkeys(places, "")
    for block in dataset.blocks.values():
        for slot in np.flatnonzero(np.isin(block.positions, places)).tolist():
            wanted[block.positions[slot]] = f"{dataset.name} {block.number} {block.identity[:8]} {slot}"
    return list(wanted.values())


def _mostly_live(datasets: Mapping[str, BlockedDataset], manifest: BlockManifest) -> bool:
    """Whether the job still has most of the images that a vocabulary was fitted on."""
    if SAMPLE not in manifest.notes:  # format 1 did not say, but they were among the training images
        train = datasets["train"]
        kept = sum(len(block.live) for block in train.blocks.values() if block.number in train.earlier)
        return 2 * kept >= max(sum(train.earlier.values()), 1)
    live = 0
    for name, number, identity, slot in map(str.split, manifest.notes[SAMPLE]):
        block = datasets[name].blocks.get(int(number)) if name in datasets else None
        live += bool(block and block.identity.startswith(identity) and block.positions[int(slot)] >= 0)
    return 2 * live >= len(manifest.notes[SAMPLE])


def fit_vocabulary(
    runner: Runner, plan: Plan, features: str, datasets: Mapping[str, BlockedDataset], sandbox: Sandbox
) -> StoredModel:
    """Fit on a sample of the training images. If they are few and partly labelled, others top it up."""
    train = datasets["train"]
    settings = plan.search_settings
    # The search's grid is the one grid, unless it is made of other features than these.
    cells = settings.cells if settings.features == features else None
    backbone = registry.BACKBONES[features]
    own: dict[str, Any] = {name: getattr(settings, name) for name in backbone.settings}
    key = fingerprint(registry.VERSION, features, cells, own, plan.seed)
    store = plan.output.store("model")

    def graph(target: Group) -> list[Step]:
        spec = registry.FeatureSpec(features, cells or _suitable_cells(features, train, plan.seed), **own)
        steps: list[Step] = []
        rows: list[str] = []
        for dataset in [train] if train.part.complete else datasets.values():
            order = hash_order(dataset.part.split.images.names, plan.seed, "vocabulary")
            places = sorted(order[: backbone.sample_images - len(rows)])
            rows += _row_names(dataset, places)
            sample = partial(process_files, sandbox, DescriptorSampler(spec, plan.seed), dataset.folder)
            for start in range(0, len(places), _IMAGES_PER_TASK):
                files = dataset.files(places[start : start + _IMAGES_PER_TASK])
                steps.append(Step(f"descriptors-{len(steps)}", partial(sample, files)))
        fit = partial(_fit, target, key, spec, plan.seed, rows)
        return [*steps, Step("vocabulary", fit, tuple(step.key for step in steps))]

    stage = GraphStage(store, features, key, graph, model_attributes, partial(_mostly_live, datasets))
    return StoredModel.of(*runner.run_graphs(f"{features} vocabulary", [stage])[0])
