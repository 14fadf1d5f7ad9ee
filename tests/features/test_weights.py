import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from ctxdask.core.errors import InputError
from ctxdask.features import DEFAULT_NETWORK, network_identity
from ctxdask.features.dinov2.weights import load_weights
from tests.features.networks import write_network

BIAS = "encoder.layer.1.mlp.fc1.bias"


def run_python(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=False,
    )


def test_the_identity_follows_the_weights_and_architecture_but_not_the_place(tmp_path):
    first = network_identity(write_network(tmp_path / "a"))
    copy = shutil.copytree(tmp_path / "a", tmp_path / "b")
    config = json.loads((copy / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps(config | {"note": 1}, indent=2), "utf-8-sig")
    assert network_identity(str(copy)) == first
    (copy / "config.json").write_text(json.dumps(config | {"num_attention_heads": 6}))
    assert network_identity(str(copy)) != first
    assert network_identity(write_network(tmp_path / "a", seed=1)) != first


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda t: {k: v for k, v in t.items() if k != BIAS}, f"{BIAS} is missing"),
        (lambda t: {f"module.{k}": v for k, v in t.items()}, r"is missing \(and \d+ more\)"),
        (lambda t: t | {"encoder.layer.2.norm1.bias": t[BIAS]}, "layer.2.norm1.bias is unexpected"),
        (lambda t: t | {BIAS: t[BIAS][:5]}, r"has the shape \(5,\), not \(192,\)"),
        (lambda t: t | {BIAS: t[BIAS] * np.nan}, "is not finite"),
    ],
)
def test_weights_that_do_not_match_the_architecture_are_refused(edit, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_weights(write_network(tmp_path, edit=edit))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_fine_tuned_classifier_in_half_precision_gives_its_network(dtype, tmp_path):
    def as_classifier(tensors):
        return {f"dinov2.{k}": v.astype(dtype) for k, v in tensors.items()} | {"classifier.bias": np.ones(2)}

    plain = load_weights(write_network(tmp_path / "a")).tensors
    tuned = load_weights(write_network(tmp_path / "b", edit=as_classifier)).tensors
    np.testing.assert_allclose(tuned[BIAS], plain[BIAS], rtol=0.01, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", '{"model_type": "vit"}', "is not a DINOv2.*'vit'"),
        ("config.json", "{", "is not a DINOv2"),
        ("config.json", '{"model_type": "dinov2", "num_attention_heads": 0}', "num_attention_heads"),
        ("model.safetensors", "version https://git-lfs", "cannot load the network.*model.safetensors"),
        ("model.safetensors", None, "the folder has no model.safetensors"),
    ],
)
def test_a_broken_file_is_named(name, content, message, tmp_path):
    write_network(tmp_path)
    (tmp_path / name).write_text(content) if content else (tmp_path / name).unlink()
    with pytest.raises(InputError, match=message):
        load_weights(str(tmp_path))


def test_a_missing_folder_is_not_looked_for_on_the_hub(tmp_path):
    with pytest.raises(InputError, match="there is no such folder"):
        network_identity(str(tmp_path / "absent"))


def test_offline_and_without_weights_one_message_gives_both_ways_on(tmp_path):
    code = "from ctxdask.features import pretrained_vocabulary; pretrained_vocabulary()"
    message = run_python(code, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path)).stderr.rpartition(
        "InputError"
    )[2]
    assert all(way in message for way in ("set `network` to a folder", '"sift"', '"none"'))


def test_cached_weights_run_with_no_socket_no_telemetry_and_no_pytorch():
    network_identity(DEFAULT_NETWORK)
    code = """
import os, sys
def audit(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        os._exit(3)
    if event == "import" and arguments[0].startswith("onnxruntime"):
        assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
sys.addaudithook(audit)
import numpy as np
from ctxdask.features import FeatureEncoder, pretrained_vocabulary
FeatureEncoder(pretrained_vocabulary(cells=2)).encode([np.zeros((9, 9, 3), np.uint8)])
assert "onnxruntime" in sys.modules and "torch" not in sys.modules
"""
    result = run_python(code, ORT_DISABLE_TELEMETRY="0")
    assert result.returncode == 0, result.stderr
