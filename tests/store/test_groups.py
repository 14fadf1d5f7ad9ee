import json
import os
from dataclasses import replace

import numpy as np
import pytest
import xarray
import zarr

from ctxdask.core.errors import StoreError
from ctxdask.core.fitted import Fitted, Parameter
from ctxdask.fs import Location
from ctxdask.store.group import CorruptionError
from ctxdask.store.lease import Lease
from ctxdask.store.models import read_model, write_model
from ctxdask.store.ragged import LayerFormat, layer_columns, read_layer
from ctxdask.store.root import Store
from ctxdask.store.schema import Variable

VALUE = Variable("value", ("row", "pair"), "float64", "a value")
TEXT = Variable("text", ("slot",), "str", "a text")


@pytest.fixture
def store(tmp_path):
    store = Store(Location(str(tmp_path / "odd [name] é.zarr")))
    store.create()
    return store


def write(store, block, rows):
    values = np.arange(2.0 * rows).reshape(rows, 2)
    return store.group("g").write(block, "key", [(VALUE, values), (TEXT, ["é", ""])]), values


def test_blocks_of_any_length_read_back_here_and_in_xarray(store):
    written = {block: write(store, block, rows) for block, rows in enumerate([3, 0, 40_000])}
    store.commit("g", {block: mark for block, (mark, _) in written.items()}, {})
    dataset = xarray.open_datatree(store.folder.url, engine="zarr")["g"]
    for block, (_, values) in written.items():
        np.testing.assert_array_equal(store.group("g").read(block)["value"], values)
        np.testing.assert_array_equal(dataset["value"][block, : len(values)], values)
    assert dataset["text"].values.tolist() == [["é", ""]] * 3
    assert dataset["value"].attrs["long_name"] == "a value"


def test_xarray_sees_only_listed_groups(store):
    mark, _ = write(store, 0, 3)
    assert not xarray.open_datatree(store.folder.url, engine="zarr").children
    store.commit("g", {0: mark}, {})
    assert list(xarray.open_datatree(store.folder.url, engine="zarr").children) == ["g"]
    store.retract("g")
    assert not xarray.open_datatree(store.folder.url, engine="zarr").children


def test_a_shorter_rewrite_leaves_nothing_behind(store):
    write(store, 0, 40_000)
    store.group("g").folder.write({"value/c.1.0.0.abc.partial": b"", "notes.txt": b"mine"})
    mark, _ = write(store, 0, 2)
    store.commit("g", {0: mark}, {})
    left = {path for path in store.group("g").folder.entries() if not path.endswith("zarr.json")}
    assert left == {*mark.objects, "notes.txt"}


def test_a_long_flat_table_reads_back(store):
    _, values = write(store, None, 600_001)
    np.testing.assert_array_equal(store.group("g").read()["value"], values)


def test_a_block_replaced_after_it_was_listed_is_damage(store):
    store.commit("g", {0: write(store, 0, 3)[0]}, {})
    assert not store.damage()
    write(store, 0, 2)
    assert "replaced" in str(store.damage()[0])


@pytest.mark.parametrize("later_jobs", [1, 2, 3])
def test_a_task_that_outlives_its_job_cannot_undo_a_later_one(store, tmp_path, later_jobs):
    with Lease(Location(str(tmp_path / "lease"))) as first, first.fence.active():
        write(store, 0, 3)
    for _ in range(later_jobs):
        with Lease(Location(str(tmp_path / "lease"))):
            mark, _ = write(store, 0, 5)
    with first.fence.active(), pytest.raises(StoreError, match="took over"):
        write(store, 0, 3)
    assert store.group("g").scan(verify=True) == ({0: mark}, [])


@pytest.mark.parametrize("is_map", [True, False])
def test_layers_keep_their_shapes(store, is_map):
    random = np.random.default_rng(0)
    grids = [random.integers(256, size=(*shape, 3), dtype=np.uint8) for shape in [(80, 60), (1, 80), (7, 5)]]
    store.group("g").write(0, "key", layer_columns(LayerFormat(is_map, "uint8", 3, ""), [None, *grids]))
    for stored, grid in zip(read_layer(store.group("g"), 0, [1, 2, 3]), grids, strict=True):
        np.testing.assert_array_equal(stored, grid)


def test_a_few_rows_equal_zarrs_and_are_checked(store):
    random, cells = np.random.default_rng(0), Variable("value", ("cell", "channel"), "int8", "")
    group, count = store.group("g"), 140_000
    manifest = group.write(2, "key", [(cells, random.integers(-9, 9, (count, 256), np.int8))])
    whole = group.read(2)["value"]
    starts = [0, 2047, 131_000, count - 5, *random.integers(count - 5000, size=6).tolist()]
    few = [(start, min(start + int(random.integers(5000)), count)) for start in starts]
    for spans in (few, [(0, count), (7, 7)]):
        for rows, span in zip(group.read_rows(2, manifest, "value", spans), spans, strict=True):
            np.testing.assert_array_equal(rows, whole[slice(*span)])
    with open(f"{group.folder.url}/value/c.2.0.0", "r+b") as file:
        file.seek(5000)
        file.write(b"rot")
    with pytest.raises(CorruptionError, match="checksum"):
        group.read_rows(2, manifest, "value", [(0, 60_000)])


def test_silent_rot_is_found_by_reading_and_by_verifying(store):
    write(store, 0, 100)
    path = f"{store.folder.url}/g/value/c.0.0.0"
    before = os.stat(path)
    with open(path, "r+b") as file:
        file.write(b"\0")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(CorruptionError, match="checksum"):
        store.group("g").read(0)
    assert [error.block for error in store.group("g").scan(verify=True)[1]] == [0]


def test_a_model_keeps_every_type_and_shape(store):
    values = {"scalar": np.array(2.5), "empty": np.zeros((0, 3), np.int8), "flags": np.array([True, False])}
    parameters = {n: Parameter(tuple(f"{n}{d}" for d in range(v.ndim)), v, n) for n, v in values.items()}
    mark = write_model(store.group("m"), "key", Fitted(parameters, {"a": [1]}), {})
    fitted = read_model(store.group("m"), mark)
    assert fitted.info == {"a": [1]}
    for name, expected in values.items():
        np.testing.assert_array_equal(fitted[name], expected, strict=True)


def test_a_newer_format_is_refused_and_not_overwritten(store):
    root = store.folder.read_json("zarr.json")
    root["attributes"]["ctxdask_format"] += 1
    store.folder.write({"zarr.json": json.dumps(root).encode()})
    for action in (store.committed, store.create):
        with pytest.raises(StoreError, match="Upgrade ctxdask"):
            action()


def test_a_generation_is_read_until_the_next_is_listed(store):
    def shown():
        group, mark = store.finished("g")
        plain = xarray.open_datatree(store.folder.url, engine="zarr")["g"]
        assert group.read(manifest=mark)["value"].tolist() == plain["value"].values.tolist()
        assert not store.damage(verify=True)
        return plain["value"].shape[0], plain["scalar"].item()

    scalar, previous = Variable("scalar", (), "int64", "a number"), None
    for generation, rows in zip([0, 1, 0], [70_000, 5, 3], strict=True):
        columns = [(VALUE, np.full((rows, 2), rows)), (scalar, rows)]
        mark = store.group("g", generation).write(None, "key", columns)
        assert previous is None or shown() == previous
        store.commit("g", {None: mark}, {}, generation)
        assert shown() == (previous := (rows, rows))


@pytest.mark.parametrize("capacity", [256, 2048])
@pytest.mark.parametrize(
    ("dims", "dtype", "shape"),
    [
        (("slot",), "str", (200,)),
        (("slot",), "bool", (3,)),
        (("slot", "y", "x"), "uint8", (70, 80, 240)),
        (("cell", "channel"), "float16", (70_000, 256)),
        (("row",), "str", (5000,)),
        (("row", "corner"), "float64", (40_000, 4)),
    ],
)
def test_zarr_reads_every_layout(store, capacity, dims, dtype, shape):
    store, variable = replace(store, capacity=capacity), Variable("value", dims, dtype, "")
    values = (
        np.random.default_rng(0).integers(3, size=shape, dtype=np.uint8).astype(dtype.replace("str", "T"))
    )
    manifests = {n: store.group("g").write(n, "", [(variable, values[n:])]) for n in (0, 2)}
    store.commit("g", manifests, {})
    array = zarr.open_array(store.folder.url, path="g/value")
    for block in manifests:
        assert np.array_equal(array[block, : len(values) - block], values[block:])
        assert np.array_equal(store.group("g").read(block)["value"], values[block:])
