"""Folders, in steps."""

import os
import random

import numpy as np
import pytest

from ctxdask.formats import folder_steps
from ctxdask.formats.listing import FileBatch, first_step, image_folder, image_list, list_images
from tests.formats.listings import in_rounds, write


def tree(shape):
    chance = random.Random(0)
    return {
        "flat": [f"{n:04}.jpg" for n in range(300)],
        "a folder each": [f"{chance.getrandbits(32):08x}/image.jpg" for _ in range(300)],
        "nested": [f"site é{n % 3}/{n % 7}/{n}.png" for n in range(300)],
    }[shape]


SHAPES = pytest.mark.parametrize("shape", ["flat", "a folder each", "nested"])


@SHAPES
def test_steps_find_each_file_once_in_small_batches_and_few_rounds(tmp_path, monkeypatch, shape):
    for name, value in {"BATCH_FILES": 16, "STEP_ENTRIES": 32, "STEP_FOLDERS": 16, "FAN_OUT": 4}.items():
        monkeypatch.setattr(folder_steps, name, value)
    write(tmp_path, dict.fromkeys([*tree(shape), ".hidden/a.jpg", "notes.txt", "more.tar"], b"123"))
    batches, rounds = in_rounds(str(tmp_path))
    assert sorted(FileBatch.join(batches).paths) == sorted(tree(shape))
    assert max(map(len, batches)) <= 16
    assert len(rounds) <= 3
    assert sum(rounds) <= 30


def test_stamps_come_later_and_are_the_times_of_modification(tmp_path):
    write(tmp_path, {"a.jpg": b"1", "b.jpg": b"22", "gone.jpg": b""})
    os.utime(tmp_path / "a.jpg", (1, 1.5))
    (batch,) = first_step(str(tmp_path)).run()
    assert batch.stamps == [""] * 3
    (tmp_path / "gone.jpg").unlink()
    images = image_list(batch.stamped(image_folder(str(tmp_path))))
    assert images.sizes.tolist() == [1, 2, 0]
    assert images.stamps[:] == ["1.5", str((tmp_path / "b.jpg").stat().st_mtime), ""]
    assert not image_list(batch.take(np.zeros(3, bool)))
    assert not image_list(FileBatch.join([]))


@pytest.mark.parametrize("name", ["set.zip", "list.csv"])
def test_a_folder_named_like_an_archive_or_a_manifest_is_a_folder(tmp_path, name):
    write(tmp_path, {f"{name}/a.jpg": b"1"})
    assert list_images(str(tmp_path / name)).names == ["a"]


@SHAPES
def test_s3_is_listed_by_ranges_of_keys(bucket, monkeypatch, shape):
    monkeypatch.setattr(folder_steps, "PAGE_KEYS", 20)
    monkeypatch.setattr(folder_steps, "STEP_PAGES", 2)
    paths = tree(shape)[:150]
    bucket.write({**dict.fromkeys([*paths, "out.zarr/a.jpg", "a.txt"], b"123")}, "photos/")
    bucket.write({"photos2/a.jpg": b""})
    with bucket.counting() as requests:
        batches, rounds = in_rounds(f"{bucket.url}/photos")
    found = FileBatch.join(batches)
    plain = image_folder(f"{bucket.url}/photos").walk((".jpg", ".png"))
    assert sorted(zip(found.paths, found.sizes, found.stamps, strict=True)) == sorted(plain)
    assert len(found) == 150
    assert 1 < len(rounds) <= 3
    assert len(requests) <= 40
