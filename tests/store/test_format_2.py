"""What users stored in format 2 must open, whole, in every later release. Never make the archive again.

It holds generated scenes, an index of them, a default job on that, and a classical job on a manifest.
"""

import json

import numpy as np
import pytest
import xarray

import ctxdask
from ctxdask.core.boxes import CORNERS
from ctxdask.formats.images import decode_image
from tests.released import unpack
from tests.workspace import Workspace

JOBS = [pytest.param("out", marks=pytest.mark.download), "classical"]


@pytest.fixture
def old(tmp_path):
    unpack("format-2", tmp_path)
    return tmp_path


@pytest.mark.parametrize("output", ["out", "classical"])
def test_its_stores_open(old, output):
    ctxdask.open(old / output).load()
    store = xarray.open_datatree(old / output / "apply.zarr")
    assert store.attrs["ctxdask_format"] == 2
    assert store["catalog"]["image_id"].values.tolist() == [str(100 + n) for n in range(6)]
    assert store["source_ids"].attrs["categories"] == {"boat": 9, "car": 3, "person": 1}
    assert store["rescored_metrics"]["y"].max() == 1
    assert len(ctxdask.table(old / output, "found")) == 15
    exported = Workspace(old, None).command("query", output, "rescored", "--format", "coco").stdout
    assert {row["image_id"] for row in json.loads(exported)} == set(range(100, 106))


@pytest.mark.parametrize("output", JOBS)
def test_its_models_give_their_results(old, output):
    model, rgb = ctxdask.load_model(old / output), decode_image((old / "images/a0.jpg").read_bytes())
    rows = ctxdask.table(old / output, "rescored", image="a0.jpg" if output == "out" else "images/a0")
    scores = model.rescore(rgb, rows[CORNERS], rows.detector_score, rows.label)
    np.testing.assert_allclose(scores, rows.score, atol=0.1)  # processors round differently


@pytest.mark.download
def test_its_index_is_searched(old):
    row = ctxdask.table(old / "out", "refined", top=1).iloc[0]
    assert len(ctxdask.open_index(old / "index").search([(row.image, row[CORNERS].tolist())], top=5)) == 5


def test_its_job_reruns_without_decoding_an_image(old, client):
    (old / "classical.toml").replace(old / "job.toml")
    (old / "out").rename(old / "deep")
    (old / "classical").rename(old / "out")
    made = Workspace(old, client).rerun(output="out")
    assert not {group.partition("/")[2] for group in made} & {"decoded", "geometry", "words"}
