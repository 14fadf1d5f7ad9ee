"""Both jobs on the real DINOv2."""

import numpy as np
import pytest

import ctxdask
from ctxdask.formats.images import decode_image

DEEP = {"rescore__features": "dinov2", "search__features": "dinov2", "search__cells": 10}


def test_both_jobs_read_one_deep_grid(finished):
    made = finished.rerun(**DEEP)
    assert {group for group in made if group.startswith("train")} == {
        "train/decoded",
        "train/patches",
        "train/gist",
    }
    metrics = finished.metrics()["rescore"]
    assert metrics["gain"] > 0.05
    assert {"deep_box", "deep_surround"} <= metrics["training"]["cues"].keys()
    best = finished.table("found").iloc[0]
    rgb = decode_image((finished.folder / f"apply/images/{best.image}.jpg").read_bytes())
    np.testing.assert_allclose(
        ctxdask.load_model(finished.output).search(rgb).scores[0], best.score, atol=0.01
    )


def test_a_deep_network_that_cannot_be_loaded_is_named(finished):
    with pytest.raises(ctxdask.CtxdaskError, match="cannot load the network"):
        finished.run(**DEEP, search__network=str(finished.folder / "train"))
