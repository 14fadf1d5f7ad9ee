"""Packing in partitions gives the table that one sort in memory gives."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pytest
import xarray

from ctxdask.core.boxes import Boxes
from ctxdask.core.errors import StoreError
from ctxdask.execution.partitioned import Partitioned, in_this_process
from ctxdask.execution.scratch import Scratch
from ctxdask.fs import Location
from ctxdask.pipeline.pack import write_table
from ctxdask.store import schema
from ctxdask.store.group import Group
from ctxdask.store.lease import Fence
from ctxdask.store.root import Store
from tests.workspace import assert_same_results

LABELS, PARTS = ["dog", "cat", "absent", "bird"], ["detector", "scene"]
TEXT = np.dtypes.StringDType()
TABLE = replace(schema.RESCORED, columns=(*schema.RESCORED.columns, schema.REFINED.columns[0]))


@dataclass
class Block:
    columns: dict
    live: list
    errors: dict

    def read(self, group, names):
        return {name: self.columns[name] for name in names}


def random_blocks(random, n_blocks, slots, most_rows):
    """Their ranges of names overlap, dead slots repeat live names, and every key ties."""
    every_name = np.array([f"{'aZé'[n % 3]}{n}" for n in random.permutation(n_blocks * slots)], TEXT)
    for own in np.split(every_name, n_blocks):
        live = random.random(slots) < 0.9
        names = np.where(live, own, every_name[0])
        order = np.argsort(names)
        names, live, count = names[order], live[order], random.integers(most_rows + 1, size=slots)
        rows = count.sum()
        columns = {
            "name": names, "path": names + ".jpg", "count": count,
            "box": random.integers(2, size=(rows, 4)) / 1,
            "width": random.integers(999, size=slots), "height": random.integers(999, size=slots),
            "label": random.choice(np.array(["bird", "cat", "dog", "dog", "other"], TEXT), rows),
            "score": random.choice([-2.5, -1, -0.0, 0.0, 0.25, 1], rows),
            "detector_score": random.random(rows), "contribution": random.random((rows, 2), np.float32),
            "change": random.choice(np.array(["kept", "moved"], TEXT), rows),
        }  # fmt: skip
        yield Block(columns, np.flatnonzero(live).tolist(), dict.fromkeys(np.flatnonzero(live)[::5].tolist()))


def plainly_packed(blocks, top):
    every = {name: np.concatenate([b.columns[name] for b in blocks]) for name in blocks[0].columns}
    slots = np.arange(len(blocks[0].columns["name"]))
    live = np.concatenate([np.isin(slots, block.live) for block in blocks])
    every["failed"] = np.concatenate([np.isin(slots, list(block.errors)) for block in blocks])
    slot = np.repeat(np.arange(len(live)), every["count"])
    label = np.array([[*LABELS, "other"].index(name) for name in every["label"].tolist()], int)
    by_name = np.unique(every["name"].astype(object), return_inverse=True)[1]
    rows, ranks, seen = [], [], Counter()
    for row in Boxes.of(every["box"], label, every["score"], by_name[slot]).ranking().tolist():
        if live[slot[row]] and label[row] < len(LABELS) and (top is None or seen[label[row]] < top):
            rows.append(row)
            ranks.append(seen[label[row]])
            seen[label[row]] += 1
    _, first, image = np.unique(by_name[slot[rows]], return_index=True, return_inverse=True)
    return {
        "image": image, "label": label[rows], "rank": ranks, "label_name": LABELS, "part": PARTS,
        "corner": ["x0", "y0", "x1", "y1"],
        **{name: every[name][rows] for name in ("box", "score", "detector_score", "contribution", "change")},
        **{f"image_{n}": every[n][slot[rows][first]] for n in ("name", "path", "width", "height", "failed")},
    }  # fmt: skip


def pack(folder, partitions, top, rows, execute=in_this_process):
    store = Store(Location(str(folder / "apply.zarr")))
    store.create()
    work = Partitioned(execute, Scratch(Location(str(folder / "scratch"))), rows)
    manifest = write_table(work, store.group("table", 1), "", partitions, TABLE, LABELS, top, PARTS)
    store.commit("table", {None: manifest}, {}, 1)
    assert not store.damage(verify=True)
    return xarray.open_datatree(store.folder.url)["table"]


def assert_packed(table, expected):
    assert set(table.variables) == set(expected)
    for name, values in expected.items():
        assert table[name].values.tolist() == np.asarray(values).tolist(), name


@pytest.mark.parametrize("top", [None, 1, 7, 60, 10**30])
@pytest.mark.parametrize(("per_partition", "rows"), [(6, 1000), (2, 1000), (1, 20)])
def test_any_partitions_give_one_table(tmp_path, top, per_partition, rows):
    blocks = list(random_blocks(np.random.default_rng(rows + per_partition), 6, 12, 9))
    blocks[2].live = []
    partitions = [blocks[start : start + per_partition] for start in range(0, 6, per_partition)]
    assert_packed(pack(tmp_path, partitions, top, rows), plainly_packed(blocks, top))


def test_each_of_many_chunks_is_written_by_one_task(tmp_path, monkeypatch):
    blocks, paths, put = list(random_blocks(np.random.default_rng(0), 5, 22_000, 4)), Counter(), Group.put
    monkeypatch.setattr(
        Group, "put", lambda group, objects: paths.update(list(objects)) or put(group, objects)
    )
    table = pack(tmp_path, [[block] for block in blocks], None, 50_000)
    assert_packed(table, plainly_packed(blocks, None))
    assert {"image_name/c.1", "rank/c.2", "box/c.2.0"} <= set(paths)
    assert set(paths.values()) == {1}


@pytest.mark.parametrize("n_partitions", [0, 1, 3])
def test_a_table_may_have_no_rows(tmp_path, n_partitions):
    blocks = list(random_blocks(np.random.default_rng(0), 3, 4, 0))
    table = pack(tmp_path, [[block] for block in blocks[:n_partitions]], 5, 20)
    assert_packed(table, plainly_packed(blocks, 5))
    assert (table["box"].shape, table["contribution"].shape) == ((0, 4), (0, 2))


def test_tasks_that_outlive_their_lease_write_nothing(tmp_path):
    def overtaken(tasks):
        with Fence(Location(str(tmp_path / "lease")), 1).active():
            return iter(list(in_this_process(tasks)))

    blocks = random_blocks(np.random.default_rng(0), 3, 12, 9)
    with pytest.raises(StoreError, match="took over"):
        pack(tmp_path, [[block] for block in blocks], None, 20, overtaken)
    assert not (tmp_path / "apply.zarr/table").exists()


def test_a_job_in_small_partitions_gives_the_same_output(clean, finished, monkeypatch):
    monkeypatch.setattr("ctxdask.execution.partitioned.PARTITION_ROWS", 20)
    for group in ("rescored", "found"):
        (finished.output / f"apply.zarr/.marks/{group}/all.json").unlink()
    assert finished.rerun() == {"apply/rescored": 1, "apply/found": 1}
    assert_same_results(finished.output, clean.output)
