"""An index that jobs share, on the real DINOv2."""

import shutil

import pytest

import ctxdask
from ctxdask.api.run import make_index
from ctxdask.cli.demo import write_scenes
from ctxdask.cli.main import main
from tests.workspace import SIZE, Workspace, assert_same_results


def files(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.fixture
def shared(indexed, tmp_path):
    return Workspace(shutil.copytree(indexed.folder, tmp_path / "job"), indexed.client)


def test_a_job_on_an_index_needs_no_image_and_changes_nothing_there(indexed, tmp_path):
    shutil.copytree(
        indexed.folder, folder := tmp_path / "job", ignore=shutil.ignore_patterns("images", "out", "index")
    )
    before, nowhere = files(indexed.folder / "index"), {"train__images": "gone", "apply__images": "gone"}
    index = {"train__index": indexed.folder / "index", "apply__index": indexed.folder / "index"}
    made = Workspace(folder, indexed.client).rerun(**nowhere, **index)
    assert not any(group.endswith(("patches", "geometry")) for group in made)
    assert files(indexed.folder / "index") == before
    assert_same_results(folder / "out", indexed.output)


def test_a_model_applies_alike_to_images_and_to_another_index(indexed, shared):
    make_index(shared.folder / "images", shared.folder / "other", cells=10, client=shared.client)
    for output, where in {
        "a": {"apply__images": "images", "apply__index": None},
        "b": {"apply__index": "other"},
    }.items():
        shared.run(**where, train=None, model="out", output=output)
        assert_same_results(shared.folder / output, indexed.output)
    assert not (shared.folder / "b/apply.zarr/patches").exists()


def test_training_images_are_copied_from_the_index_that_has_them(indexed, tmp_path):
    image = indexed.folder / "images/t00.jpg"
    with shutil.copy2(image, tmp_path / "kept.jpg").open("rb") as kept:
        image.write_bytes(bytes(image.stat().st_size))  # decoding it would fail
        shutil.copystat(kept.name, image)
        try:
            metrics = indexed.run(train__index=None, train__images="images", output=tmp_path / "out")
        finally:
            shutil.copy2(kept.name, image)
    assert metrics["failed"]["train"] == 0
    assert_same_results(tmp_path / "out", indexed.output)


def test_an_index_grows_and_keeps_its_grid(shared, capsys):
    write_scenes(shared.folder, ["new"], size=SIZE)
    (shared.folder / "images/bad.jpg").write_text("not an image")
    before = files(shared.folder / "index/index.zarr/patches/value")
    address = shared.client.scheduler.address
    assert (
        main(["index", str(shared.folder / "images"), str(shared.folder / "index"), "--scheduler", address])
        == 0
    )
    assert capsys.readouterr().out.startswith("The index has 44 images.\n1 of them failed.")
    after = files(shared.folder / "index/index.zarr/patches/value")
    assert len([path for path in after if after[path] != before.get(path) and path.name != "zarr.json"]) == 1
    catalog = ctxdask.open(shared.folder / "index")["index/catalog"]
    assert catalog["width"].values[catalog["name"].values == "new"].tolist() == [160]
    assert ctxdask.open(shared.folder / "index")["index/patches"]["columns"].max() == 10
    metrics = shared.run(rescore=None, apply__truth=[], search__top="all")
    assert (metrics["failed"]["apply"], "new" in set(shared.table("found").image)) == (1, True)


def test_what_an_index_lacks_is_computed_and_said(shared, capsys):
    made = shared.rerun(rescore=None, search={"words": 20, "cells": 12})
    assert "apply/words" in made
    assert "lacks 'words'" in capsys.readouterr().err


def test_small_boxes_are_pointed_out(indexed):
    assert "too small for the index's grid of 10" in (indexed.output / ".ctxdask/run.json").read_text()


def test_an_index_is_never_written_by_a_job_or_read_unfinished(shared):
    with pytest.raises(ctxdask.CtxdaskError, match="only read"):
        shared.run(output="index")
    with pytest.raises(ctxdask.CtxdaskError, match="a job's output"):
        make_index(shared.folder / "images", shared.output)
    with pytest.raises(ctxdask.CtxdaskError, match="not an index"):
        shared.run(apply__index="images")
    (shared.folder / "index/index.zarr/.marks/patches/0.json").unlink()
    with pytest.raises(ctxdask.CtxdaskError, match="lost or changed 'patches'"):
        shared.run()


def test_an_output_may_change_between_an_index_and_a_folder(indexed, shared):
    shared.run(apply__index=None, apply__images="images", block_size=5, search=None)
    shared.run()
    assert_same_results(shared.output, indexed.output)
    rows = (shared.folder / "apply-detections.csv").read_text().splitlines()
    (shared.folder / "night.csv").write_text("\n".join(rows[:2]))
    with pytest.raises(ctxdask.CtxdaskError, match="would lose them all"):
        shared.run(apply__detections="night.csv")
