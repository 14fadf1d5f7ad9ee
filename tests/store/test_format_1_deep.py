"""A whole DINOv2 output of both jobs, with its inputs, as release 0.1.0 left it. Never make it again."""

import shutil

import numpy as np
import pytest

import ctxdask
from ctxdask.formats.images import decode_image
from tests.released import unpack
from tests.workspace import Workspace

pytestmark = pytest.mark.download


@pytest.fixture
def old(tmp_path):
    unpack("format-1-deep", tmp_path)
    return tmp_path


def test_its_stores_open(old):
    tree = ctxdask.open(old / "out").load()
    assert tree["train/patches"]["value"].shape[-1] == 128
    assert len(ctxdask.table(old / "out", "found")) == 30


def test_its_model_gives_its_deep_results(old):
    model, rgb = ctxdask.load_model(old / "out"), decode_image((old / "apply/images/a0.jpg").read_bytes())
    rows = ctxdask.table(old / "out", "rescored", image="a0")
    with pytest.raises(ctxdask.CtxdaskError, match="cannot refine"):
        model.refine(rgb, [], [], [])
    scores = model.rescore(rgb, rows[["x0", "y0", "x1", "y1"]], rows.detector_score, rows.label)
    np.testing.assert_allclose(scores, rows.score, atol=0.05)
    best = ctxdask.table(old / "out", "found", image="a0", top=1).score.item()
    assert model.search(rgb).scores[0] == pytest.approx(best, abs=0.05)


def test_its_job_reruns_without_decoding_an_image(old, client):
    workspace = Workspace(old, client)
    before = workspace.metrics()
    made = workspace.rerun()
    assert not {group.partition("/")[2] for group in made} & {"decoded", "patches", "gist", "dinov2"}
    assert workspace.metrics()["rescore"]["before"] == before["rescore"]["before"]
    assert workspace.metrics()["rescore"]["gain"] == pytest.approx(before["rescore"]["gain"], abs=0.05)


def test_its_model_knows_its_training_images_from_its_output(old, client):
    train = {f"apply__{key}": f"train/{key}{suffix}" for key, suffix in [("images", ""), ("truth", ".csv")]}
    metrics = Workspace(old, client).run(train=None, rescore=None, model="out", output="new", **train)
    assert (metrics["search"]["images"], metrics["search"]["left_out"]) == (0, 24)


def test_it_takes_new_images_as_it_took_the_old(old, client):
    shutil.copy(old / "apply/images/a0.jpg", old / "apply/images/copy.jpg")
    workspace = Workspace(old, client)
    made = workspace.rerun(train=None, model="out", rescore=None, apply__truth=[], search__top="all")
    assert (made["apply/patches"], "model/search" in made) == (1, False)
    found = workspace.table("found").groupby("image").score.apply(list)
    assert found["copy"] == pytest.approx(found["a0"], abs=1e-3)


def test_it_serves_as_an_index(old):
    row = ctxdask.table(old / "out", "rescored", top=1).iloc[0]
    finds = ctxdask.open_index(old / "out").search([(row.image, [row.x0, row.y0, row.x1, row.y1])], top=5)
    assert len(finds) == 5
