"""Both jobs on the real DINOv2."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import ctxdask
from ctxdask.features.dinov2.weights import DEFAULT_NETWORK, network_folder
from ctxdask.formats.images import decode_image
from tests.workspace import COMMAND

pytestmark = pytest.mark.download

DEEP = {"rescore__features": "dinov2", "search__features": "dinov2", "search__cells": 10}


def test_both_jobs_read_one_deep_grid(finished):
    made = finished.rerun(**DEEP)
    assert {group for group in made if group.startswith("train")} == {
        "train/decoded",
        "train/patches",
        "train/gist",
        "train/summary",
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


def test_a_network_is_found_from_the_jobs_folder_and_known_by_its_weights(fresh):
    shutil.copytree(network_folder(DEFAULT_NETWORK), folder := fresh.folder / "nets/small")
    job = {"rescore": None, "apply": None, "search": {"cells": 4, "network": "nets/small"}}
    fresh.run(**job)
    assert fresh.rerun(**job) == {}
    tensors = load_file(folder / "model.safetensors")
    save_file(tensors | {"layernorm.bias": tensors["layernorm.bias"] + 1}, folder / "model.safetensors")
    assert "train/patches" in fresh.rerun(**job)


@pytest.mark.parametrize(
    ("rescore", "search", "features"),
    [
        ({}, {}, ("dinov2", "dinov2")),
        ({"cues": ["shape"]}, {"words": 50}, ("none", "sift")),
        ({"preset": "paper"}, {"preset": "paper"}, ("none", "sift")),
        ({"cues": ["deep_box"]}, {"words": 50, "features": "dinov2"}, ("dinov2", "dinov2")),
    ],
)
def test_the_default_features(rescore, search, features):
    keys = {"output": "out", "train": {"images": "a", "truth": "b"}, "rescore": rescore, "search": search}
    job = ctxdask.Job.from_dict(keys)
    assert (job.rescore.features, job.search.features) == features
    assert list(job.rescore.cue_names) == rescore.get("cues", list(job.rescore.cue_names))


def test_a_job_with_cached_weights_connects_only_to_its_own_cluster(indexed, tmp_path):
    """strace sees every process and thread, the runtime's own C++ included."""
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    shutil.copytree(indexed.folder / "images", tmp_path / "images", ignore=shutil.ignore_patterns("t*"))
    trace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,sendto,sendmsg,sendmmsg", "-o", "calls"]
    subprocess.run(
        [*trace, *COMMAND, "index", "images", "index", "--cells", "4", "--workers", "1"],
        cwd=tmp_path,
        check=True,
    )
    addresses = re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"', (tmp_path / "calls").read_text())
    assert set(addresses) == {"127.0.0.1"}
