"""Writing a store's catalog, and the ids that its exports need."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from ctxdask.core.fitted import Step
from ctxdask.execution.partitioned import Partitioned
from ctxdask.execution.runner import GraphStage, Runner, WholeStage
from ctxdask.execution.scratch import Scratch
from ctxdask.execution.sorting import Run, Table, concatenate, merge_runs, sort_order, spill_run, take
from ctxdask.pipeline.dataset import BlockedDataset
from ctxdask.store import schema
from ctxdask.store.arrays import TABLE_CHUNK_ROWS
from ctxdask.store.catalog import CATALOG, LABEL_IDS, SOURCE_IDS, Catalog, block_rows, sources_of
from ctxdask.store.group import BlockManifest, Group, fingerprint
from ctxdask.store.root import Store
from ctxdask.store.schema import Variable
from ctxdask.store.table import Written, finish_table, write_rows

_BY_NAME = ["name"]


def _read(store: Store, with_ids: bool, blocks: Sequence[int]) -> Table:
    rows = concatenate([block_rows(store, number, with_ids) for number in blocks])
    return take(rows, sort_order(rows, _BY_NAME))


def _spill(scratch: Scratch, load: Callable[[], Table]) -> Run:
    return spill_run(scratch, load(), _BY_NAME)


def _write(target: Group, variables: Sequence[Variable], piece: tuple[int, Callable[[], Table]]) -> Written:
    start, load = piece
    return write_rows(target, schema.fill(variables, **load()), start)


def sort_catalog(
    work: Partitioned, target: Group, key: str, catalog: Catalog, partitions: Sequence[Sequence[int]],
    with_ids: bool = False,
) -> BlockManifest:  # fmt: skip
    """Write the images of lists of blocks, each of which one task can hold, in name order."""
    store, variables = catalog.store, [*schema.CATALOG, *[schema.CATALOG_ID] * with_ids]
    loads: list[Callable[[], Table]] = [partial(_read, store, with_ids, blocks) for blocks in partitions]
    target.invalidate(None)
    pieces = [(0, loads[0])]
    if len(loads) > 1:
        runs = work.map(partial(_spill, work.scratch), loads)
        pieces = [(span.start, span.load) for span in merge_runs(work, runs, _BY_NAME, TABLE_CHUNK_ROWS)]
    written = work.map(partial(_write, target, variables), pieces)
    return finish_table(target, key, variables, written, catalog.notes())


def write_catalog(runner: Runner, dataset: BlockedDataset, versions: Mapping[str, str]) -> None:
    """Once the images are decoded. `versions` has the fingerprint of each group made from the pixels."""
    store, ids = dataset.store, ["image_ids"] * ("image_ids" in dataset.manifests)
    # Only an index is read as its catalog left it. A job's output is read with the folder and layers it has.
    pinned = (str(dataset.folder), dict(versions)) if dataset.name == "index" else ("", {})
    key = fingerprint(dataset.fingerprint(["decoded", *ids]), sources_of(store), pinned)

    def write(work: Partitioned, target: Group) -> BlockManifest:
        decoded = dataset.manifests["decoded"]
        blocks = {n: (block.identity, decoded[n].shape("width")[0]) for n, block in dataset.blocks.items()}
        partitions = [[block.number for block in some] for some in dataset.partitions(work)]
        with runner.lease.fence.active():
            return sort_catalog(work, target, key, Catalog(*pinned, blocks, store), partitions, bool(ids))

    stage = WholeStage(store, CATALOG, key, attributes=lambda _: {"coordinates": "name"})
    runner.run_partitioned(f"{dataset.name} catalog", stage, write)


def write_label_ids(runner: Runner, datasets: Mapping[str, BlockedDataset]) -> None:
    """After the catalog, since format 1 kept the images' ids in the group that this replaces."""
    # An unlabelled collection is exported under the categories that the truth had.
    given = [dataset.part.inputs.reading.label_ids for dataset in datasets.values()]
    ids = {kind: next((own[kind] for own in given[::-1] if own[kind]), {}) for kind in LABEL_IDS}
    store = datasets["apply"].store

    def graph(group: Group) -> list[Step]:
        return [Step("ids", partial(group.write, None, fingerprint(ids), []))]

    runner.run_local(GraphStage(store, SOURCE_IDS, fingerprint(ids), graph, attributes=lambda _: ids))
