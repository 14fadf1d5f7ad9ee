"""What users stored in format 1 must open, whole, in every later release.

The archive holds a job on generated scenes, as release 0.1.0 left it. Never make it again.
"""

import os
import shutil

import numpy as np
import pytest
import xarray

import ctxdask
from ctxdask.formats.images import decode_image
from tests.released import unpack
from tests.workspace import Workspace


@pytest.fixture
def old(tmp_path):
    unpack("format-1", tmp_path)
    return tmp_path


def test_its_stores_open(old):
    tree = ctxdask.open(old / "out").load()
    assert tree["apply/images"]["name"].values.tolist() == [["a0", "a1", "a2"]]
    assert ctxdask.table(old / "out", "found")["label"].nunique() == 3


def test_its_model_gives_its_results(old):
    model, rgb = ctxdask.load_model(old / "out"), decode_image((old / "images/a0.jpg").read_bytes())
    rows = ctxdask.table(old / "out", "rescored", image="a0")
    scores = model.rescore(rgb, rows[["x0", "y0", "x1", "y1"]], rows.detector_score, rows.label)
    np.testing.assert_allclose(scores, rows.score, atol=0.05)  # processors round differently
    best = ctxdask.table(old / "out", "found", image="a0", top=1).score.item()
    assert model.search(rgb).scores[0] == pytest.approx(best, abs=0.05)


def test_its_model_applies_into_its_own_output(old, client):
    before = ctxdask.table(old / "out", "rescored")
    before.assign(score=before.detector_score).iloc[:, :7].to_csv(old / "boxes.csv", index=False)
    apply = {"images": "images", "detections": "boxes.csv"}
    keys = {"output": "out", "model": "out", "apply": apply, "rescore": {}, "search": {}}
    ctxdask.run(ctxdask.Job.from_dict(keys, old), client)
    np.testing.assert_allclose(ctxdask.table(old / "out", "rescored").score, before.score, atol=0.05)


@pytest.mark.parametrize("has_colour", [True, False])
def test_its_rerun_decodes_no_image(old, client, has_colour):
    images, workspace = ctxdask.open(old / "out")["apply/images"], Workspace(old, client)
    for path, stamp in zip(images["path"].values[0], images["stamp"].values[0], strict=True):
        os.utime(old / "images" / path, (float(stamp), float(stamp)))  # the archive rounded the times
    if not has_colour:  # as after a job that only searched
        shutil.rmtree(old / "out/apply.zarr/.marks/colour")
    (old / "job.toml").write_text('output = "out"\nmodel = "out"\n[apply]\nimages = "images"\n[search]\n')
    assert not workspace.rerun().keys() & {"apply/images", "apply/decoded", "apply/words"}
    assert ctxdask.open(old / "out")["apply/signature"]["value"].any() == has_colour
    shutil.copy(old / "images/a0.jpg", old / "images/new.jpg")
    assert workspace.rerun()["apply/words"] == 1
    words = xarray.open_datatree(old / "out/apply.zarr")["words"]
    assert (words["rows"][1, 0], words["value"][1].any()) == (words["rows"][0, 0], True)
