"""A job's images that lie in an index. They keep the index's blocks, and its features are read in place."""

from dataclasses import replace

from ctxdask.pipeline.block import ImageBlock
from ctxdask.pipeline.dataset import BlockedDataset
from ctxdask.pipeline.extract.spec import ExtractionSpec
from ctxdask.pipeline.plan import SplitPlan


def whole_index(part: SplitPlan) -> BlockedDataset:
    """Every block of a part's index, for copying the images that the job's other part also has."""
    assert part.index is not None
    store = part.index.store
    blocks = {number: ImageBlock(store, number, *own) for number, own in part.index.catalog.blocks.items()}
    return BlockedDataset("index", store, part, blocks, {})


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
