"""A store's catalog, and what is looked up in it."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray

import ctxdask
from ctxdask.cli.main import main
from ctxdask.execution.partitioned import Partitioned, in_this_process
from ctxdask.execution.scratch import Scratch
from ctxdask.fs import Location
from ctxdask.pipeline.catalog import sort_catalog
from ctxdask.pipeline.query import output_at
from ctxdask.store import chunk_cache, schema
from ctxdask.store.arrays import CAPACITY
from ctxdask.store.catalog import Catalog, current_table
from ctxdask.store.images import find_images, first_names
from ctxdask.store.root import Store
from ctxdask.store.table import take_rows
from tests.released import unpack

BLOCKS = 70


def write_block(store, block, live):
    """Every block has names from all over the collection."""
    names = np.strings.zfill((np.arange(CAPACITY) * BLOCKS + block).astype("T"), 6)
    ones = np.ones(CAPACITY)
    images = schema.fill(schema.IMAGES, name=names, path=names + ".jpg", size=ones, stamp=names, live=live)
    decoded = schema.fill(schema.DECODED, width=ones, height=ones, digest=ones, error=[""] * CAPACITY)
    store.group("images").write(block, "", images)
    store.group("decoded").write(block, "", decoded, {"identity": str(block)})


def commit(store):
    for group in ("images", "decoded"):
        store.commit(group, store.group(group).manifests(), {"folder": "pictures"})


@pytest.fixture
def store(tmp_path):
    """Three chunks of images, of which those in each block's first slot are not live."""
    store = Store(Location(str(tmp_path / "apply.zarr")))
    store.create()
    for block in range(BLOCKS):
        write_block(store, block, np.arange(CAPACITY) > 0)
    commit(store)
    work = Partitioned(in_this_process, Scratch(Location(str(tmp_path / "scratch"))), 1000)
    partitions = np.arange(BLOCKS).reshape(5, -1).tolist()
    manifest = sort_catalog(work, store.group("catalog"), "", Catalog.gather(store), partitions)
    store.commit("catalog", {None: manifest}, {})
    return store


def test_it_has_the_live_images_in_name_order(store):
    catalog, numbers = Catalog.gather(store), np.arange(BLOCKS, BLOCKS * CAPACITY)
    assert len(catalog.pieces()) == 3
    assert catalog.columns["name"].tolist() == [f"{number:06}" for number in numbers]
    np.testing.assert_array_equal(catalog.columns["slot"] * BLOCKS + catalog.columns["block"], numbers)
    edges = [BLOCKS, BLOCKS + 65_535, BLOCKS + 65_536, BLOCKS + 131_072, numbers[-1]]
    found = find_images(store, ["", "000000", "1", "z", *(f"{number:06}" for number in edges)])
    assert [image.slot * BLOCKS + image.block for image in found.values()] == edges


def test_one_that_is_older_than_the_images_is_not_read(store):
    write_block(store, 0, np.arange(CAPACITY) == 0)
    commit(store)
    assert Catalog.gather(store).columns["name"][:2].tolist() == first_names(store, 2) == ["000000", "000071"]
    assert list(find_images(store, ["000000", "000070"])) == ["000000"]


def test_chunks_that_wait_on_disk_give_the_same_values(store, monkeypatch):
    monkeypatch.setattr(chunk_cache, "_CHUNKS_IN_MEMORY", 1)
    table, names = current_table(store), ["path", "slot"]
    with chunk_cache.ChunkCache(*table, names) as cache:
        for rows in np.random.default_rng(0).integers(140_000, size=(2, 50)):
            np.testing.assert_equal(cache.take(rows), take_rows(*table, names, rows))


def test_an_image_is_found_by_name_in_xarray_and_opening_loads_no_names(clean):
    plain, tree = xarray.open_datatree(clean.output / "apply.zarr"), ctxdask.open(clean.output)["apply"]
    for group, name in (("catalog", "name"), ("rescored", "image_name"), ("scored", "image_name")):
        assert not tree[group][name].variable._in_memory
    place = plain["catalog"].ds.set_xindex("name").sel(name="a18")[["block", "slot"]]
    boxes = tree["scored"].ds.isel(place)
    assert (boxes["image_name"].item(), boxes["live"].item()) == ("a18", True)
    assert boxes["count"] == len(ctxdask.table(clean.output, "rescored", image="a18"))


def exported(output, capsys):
    capsys.readouterr()
    assert main(["query", str(output), "rescored", "--format", "coco"]) == 0
    return [(row["image_id"], row["category_id"]) for row in json.loads(capsys.readouterr().out)]


def test_cocos_ids_are_in_arrays_and_attributes(finished, capsys):
    truth = pd.read_csv(finished.folder / "apply/truth.csv")
    images = {name: 900 - n for n, name in enumerate(truth.image.unique())}
    categories = {"car": 7, "boat": 3, "person": 12}
    content = {
        "images": [{"id": number, "file_name": f"{name}.jpg"} for name, number in images.items()],
        "categories": [{"id": number, "name": name} for name, number in categories.items()],
        "annotations": [
            {"image_id": images[i], "category_id": categories[label], "bbox": [x0, y0, x1 - x0, y1 - y0]}
            for i, label, x0, y0, x1, y1 in truth.dropna().iloc[:, :6].itertuples(index=False)
        ],
    }
    (finished.folder / "truth.json").write_text(json.dumps(content))
    finished.run(apply__truth="truth.json")
    rows = finished.table("rescored")
    expected = list(zip(rows.image.map(images), rows.label.map(categories), strict=True))
    assert exported(finished.output, capsys) == expected
    tree = xarray.open_datatree(finished.output / "apply.zarr")
    assert tree["source_ids"].attrs["categories"] == categories
    assert tree["catalog"]["image_id"].values.tolist() == [str(images[name]) for name in sorted(images)]


def test_format_1_exports_the_ids_that_it_stored(tmp_path, capsys):
    unpack("format-1", tmp_path)
    group, manifest = output_at(tmp_path / "out").store("apply").finished("source_ids")
    images = {"a0": 30, "a1": 20, "a2": 10}
    group.write(None, manifest.key, [], {**manifest.notes, "images": images})
    expected = ctxdask.table(tmp_path / "out", "rescored").image.map(images).tolist()
    assert [image for image, _ in exported(tmp_path / "out", capsys)] == expected
