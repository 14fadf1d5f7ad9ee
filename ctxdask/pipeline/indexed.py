"""A job's images that lie in an index. They keep the index's blocks, and its features are read in place."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ctxdask.formats.images import ImageList
from ctxdask.pipeline.block import ImageBlock
from ctxdask.pipeline.dataset import BlockedDataset
from ctxdask.pipeline.extract.spec import ExtractionSpec
from ctxdask.pipeline.listing import listing
from ctxdask.pipeline.plan import SplitPlan
from ctxdask.pipeline.stored_index import StoredIndex


def index_blocks(index: StoredIndex, images: ImageList) -> Iterator[ImageBlock]:
    """The index's own blocks that hold any of `images`, with only those live."""
    columns = index.catalog.columns
    position = {name: number for number, name in enumerate(images.names)}
    order = np.argsort(columns["block"], kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(columns["block"][order])) + 1):
        number = int(columns["block"][rows[0]])
        identity, slots = index.catalog.blocks[number]
        names, positions = [""] * slots, np.full(slots, -1, np.int32)
        for slot, name in zip(columns["slot"][rows].tolist(), columns["name"][rows].tolist(), strict=True):
            if name in position:
                names[slot], positions[slot] = name, position[name]
        if (positions >= 0).any():
            yield ImageBlock(index.store, number, identity, names, positions)


def whole_index(part: SplitPlan) -> BlockedDataset:
    """Every image of a part's index, for copying those that the job's other part also has."""
    assert part.index is not None
    images = listing(part.index)
    blocks = {block.number: block for block in index_blocks(part.index, images)}
    return BlockedDataset(
        "index", part.index.store, replace(part, split=replace(part.split, images=images)), blocks, {}
    )


def read_from_index(dataset: BlockedDataset, extraction: ExtractionSpec) -> frozenset[str]:
    """Point the dataset's blocks at the layers that its index has as the job needs them, and name these."""
    index = dataset.part.index
    if index is None:
        return frozenset()
    stored = index.catalog.versions
    layers = frozenset(
        layer for layer in extraction.formats if stored.get(layer) == extraction.versions[layer]
    )
    for layer in layers:
        manifests = index.store.group(layer).manifests()
        dataset.manifests[layer] = {n: index.checked(layer, n, manifests.get(n)) for n in dataset.blocks}
    for number, block in dataset.blocks.items():
        dataset.blocks[number] = replace(block, index=index.store, indexed=layers)
    return layers
