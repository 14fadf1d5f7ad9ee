"""What defines a job's features: the SIFT codebook, or a network and its grid."""

import contextlib
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from ctxdask.core.boxes import Flag
from ctxdask.core.errors import ImageError, InputError
from ctxdask.core.fitted import Step
from ctxdask.execution.runner import GraphStage, Runner
from ctxdask.execution.sandbox import Sandbox
from ctxdask.execution.sorting import Table
from ctxdask.features import network_identity, registry
from ctxdask.formats.images import image_size
from ctxdask.fs import Location
from ctxdask.pipeline.block import ImageBlock, files_of
from ctxdask.pipeline.copy_model import copy_stage
from ctxdask.pipeline.dataset import BlockedDataset
from ctxdask.pipeline.extract.extractor import DescriptorSampler
from ctxdask.pipeline.extract.read import process_files, read_files
from ctxdask.pipeline.models import SAMPLE, StoredModel, model_attributes
from ctxdask.pipeline.plan import Plan
from ctxdask.pipeline.selection import Slots, first_by_hash, in_name_order, live_slots, slots_by_block
from ctxdask.store.group import BlockManifest, Group, fingerprint
from ctxdask.store.models import write_model
from ctxdask.store.root import Store

_IMAGES_PER_TASK = 16
_IMAGES_MEASURED = 200
_MUCH_FINER = 1.2


def _with_objects(block: ImageBlock) -> list[int]:
    truth = block.read("truth", ["count", "flag"])
    return np.unique(
        np.repeat(np.arange(block.slots), truth["count"])[truth["flag"] == Flag.COUNTED]
    ).tolist()


def _measured_images(runner: Runner, train: BlockedDataset, seed: int) -> Table:
    """The labelled images whose boxes decide the grid."""
    return first_by_hash(runner, train, _with_objects, seed, "cells", _IMAGES_MEASURED)


def _relative_boxes(slots: Slots, folder: Location, index: Store | None, block: ImageBlock) -> np.ndarray:
    """Some images' objects, in shares of the longer side."""
    own, sides = slots[block.number], np.zeros(block.slots)
    if index:
        sides[own] = np.maximum(*index.group("decoded").read(block.number, ["width", "height"]).values())[own]
    for slot, content in () if index else zip(own, read_files(folder, block.files(own)), strict=True):
        with contextlib.suppress(ImageError):  # the pass over pixels records it
            sides[slot] = max(image_size(content)) if isinstance(content, bytes) else 0
    truth = block.read("truth", ["count", "flag", "box"])
    side = np.repeat(sides, truth["count"])
    kept = (side > 0) & (truth["flag"] == Flag.COUNTED)
    return truth["box"][kept] / side[kept, None]


def _stacked(boxes: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.empty((0, 4)), *boxes])


def _suitable_cells(runner: Runner, features: str, train: BlockedDataset, measured: Table) -> int:
    slots, index = slots_by_block(measured), train.part.index
    look = partial(_relative_boxes, slots, train.folder, index.store if index else None)
    return registry.suitable_cells(features, train.survey(runner, look, _stacked, slots))


def _fit(
    group: Group, key: str, spec: registry.FeatureSpec, seed: int, rows: list[str], *batches: list
) -> BlockManifest:
    results = [result for batch in batches for _, result in batch]
    samples = [result for result in results if not isinstance(result, ImageError)]
    if results and not samples:
        raise InputError(f"None of {len(results)} sampled [train] images could be used: {results[0]}")
    descriptors = np.concatenate(samples) if samples else np.empty((0, 0))
    return write_model(group, key, registry.fit_vocabulary(spec, descriptors, seed), {SAMPLE: rows})


def _row_names(dataset: BlockedDataset, rows: Table) -> list[str]:
    """What identifies these images' rows in the image table, for as long as they are live."""
    places = zip(rows["block"].tolist(), rows["slot"].tolist(), strict=True)
    return [f"{dataset.name} {n} {dataset.blocks[n].identity[:8]} {slot}" for n, slot in places]


def _mostly_live(datasets: Mapping[str, BlockedDataset], manifest: BlockManifest) -> bool:
    """Whether the job still has most of the images that a vocabulary was fitted on."""
    if SAMPLE not in manifest.notes:  # format 1 did not say, but they were among the training images
        train = datasets["train"]
        kept = sum(block.n_live for block in train.blocks.values() if block.number in train.earlier)
        return 2 * kept >= max(sum(train.earlier.values()), 1)
    live = 0
    for name, number, identity, slot in map(str.split, manifest.notes[SAMPLE]):
        block = datasets[name].blocks.get(int(number)) if name in datasets else None
        live += bool(block and block.identity.startswith(identity) and block.is_live[int(slot)])
    return 2 * live >= len(manifest.notes[SAMPLE])


def has_weights_of(network: str, manifest: BlockManifest) -> bool:
    """Whether a vocabulary was made with the weights that `network` has now. Format 1 does not say."""
    weights = manifest.notes["info"].get("weights")
    return weights is None or weights == network_identity(network)


def fit_vocabulary(
    runner: Runner, plan: Plan, features: str, datasets: Mapping[str, BlockedDataset], sandbox: Sandbox
) -> StoredModel:
    """Take an index's, or else fit one on the training images.

    It lasts as long as its settings, its network's weights, and most of the images that it was fitted on.
    """
    train, settings, backbone = datasets["train"], plan.search_settings, registry.BACKBONES[features]
    store = plan.output.store("model")
    # The search's grid is the one grid, unless it is made of other features than these.
    cells = settings.cells if settings.features == features else None
    own: dict[str, Any] = {name: getattr(settings, name) for name in backbone.settings}
    # [apply] is usually the larger, so its index comes first.
    indexes = [part.index for part in reversed(list(plan.parts.values())) if part.index]
    if encoder := next((index.encoder for index in indexes if index.encoder.group.name == features), None):
        spec = registry.FeatureSpec.of(encoder.load())
        if cells in (None, spec.cells) and plan.network is None:
            _note_small_boxes(runner, features, train, plan.seed, spec.cells)
            return StoredModel.of(*runner.run_local(copy_stage(encoder, store)))
        cells, own = cells or spec.cells, {"network": spec.network}
    if "network" in own:
        own["network"] = plan.network or own["network"]
    key = fingerprint(registry.VERSION, features, cells, own, plan.seed)

    def graph(target: Group) -> list[Step]:
        measured = _measured_images(runner, train, plan.seed)
        spec = registry.FeatureSpec(
            features, cells or _suitable_cells(runner, features, train, measured), **own
        )
        steps: list[Step] = []
        rows = [] if backbone.sample_images else _row_names(train, measured)
        # A few partly labelled images are topped up from the collection.
        for dataset in [train] if train.part.complete else datasets.values():
            if (count := backbone.sample_images - len(rows)) <= 0:
                break
            chosen = in_name_order(first_by_hash(runner, dataset, live_slots, plan.seed, "vocabulary", count))
            rows, files = rows + _row_names(dataset, chosen), files_of(chosen)
            sample = partial(process_files, sandbox, DescriptorSampler(spec, plan.seed), dataset.folder)
            for start in range(0, len(files), _IMAGES_PER_TASK):
                some = files[start : start + _IMAGES_PER_TASK]
                steps.append(Step(f"descriptors-{len(steps)}", partial(sample, some)))
        fit = partial(_fit, target, key, spec, plan.seed, rows)
        return [*steps, Step("vocabulary", fit, tuple(step.key for step in steps))]

    def holds(manifest: BlockManifest) -> bool:
        return _mostly_live(datasets, manifest) and has_weights_of(own.get("network", ""), manifest)

    stage = GraphStage(store, features, key, graph, attributes=model_attributes, holds=holds)
    return StoredModel.of(*runner.run_graphs(f"{features} vocabulary", [stage])[0])


def _note_small_boxes(runner: Runner, features: str, train: BlockedDataset, seed: int, cells: int) -> None:
    if runner.dry_run:
        return
    suitable = _suitable_cells(runner, features, train, _measured_images(runner, train, seed))
    if suitable > _MUCH_FINER * cells:
        runner.note(
            f"The training boxes are too small for the index's grid of {cells} cells, and will be found less "
            f"well. Index the images with --cells {suitable} or more."
        )
