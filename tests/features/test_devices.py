"""The GPU path, on PyTorch's CPU device."""

import sys

import numpy as np
import pytest

from ctxdask.core.errors import InputError
from ctxdask.features import DEFAULT_NETWORK, DeviceError, worker_device
from ctxdask.features.dinov2.architecture import Transformer
from ctxdask.features.dinov2.network import Network, load_network
from ctxdask.features.dinov2.onnx_runtime import OnnxRuntime
from ctxdask.features.dinov2.weights import load_weights
from ctxdask.simulate.images import simulate
from tests.features.networks import VARIANTS, cosines, noise, tokens, write_network

MIXED = noise((150, 200), (20, 200), (200, 170))


def on_torch(folder):
    pytest.importorskip("torch")
    return load_network(folder, device="cpu")


def in_float32(folder):
    return Network(OnnxRuntime(Transformer(load_weights(folder)), quantized=False), exact=False)


def test_workers_take_the_gpus_in_turn():
    assert [worker_device(n, 3) for n in range(5)] == ["cuda:0", "cuda:1", "cuda:2", "cuda:0", "cuda:1"]
    assert worker_device(4, 0) is None


@pytest.mark.parametrize("cells", [7, 50])
@pytest.mark.parametrize("variant", VARIANTS)
def test_float16_stays_close_to_float32_with_and_without_windows(variant, cells, tmp_path):
    folder = write_network(tmp_path, variant)
    for ours, expected in zip(*(n(folder).embed(MIXED, cells) for n in (on_torch, in_float32)), strict=True):
        assert ours.patches.dtype == np.float32
        assert 1e-4 < np.abs(tokens(ours) - tokens(expected)).max() < 0.02


def test_the_default_network_loses_little_in_float16():
    rgbs = [simulate("a").rgb]
    ours, expected = (tokens(n(DEFAULT_NETWORK).embed(rgbs, 6)[0]) for n in (on_torch, in_float32))
    assert cosines(ours, expected).min() > 0.9995


def test_an_image_has_the_same_features_in_any_company(tmp_path):
    network = on_torch(write_network(tmp_path))
    for rgb, together in zip(MIXED, network.embed(MIXED, 7), strict=True):
        np.testing.assert_array_equal(tokens(together), tokens(network.embed([rgb], 7)[0]))


@pytest.mark.parametrize("cells", [7, 50])
def test_a_network_that_overflows_float16_runs_in_float32(cells, tmp_path):
    key = "encoder.layer.0.layer_scale2.lambda1"
    folder = write_network(tmp_path, edit=lambda tensors: tensors | {key: tensors[key] * 2e5})
    ours, expected = (tokens(n(folder).embed(MIXED[:1], cells)[0]) for n in (on_torch, in_float32))
    np.testing.assert_allclose(ours, expected, atol=1e-4)


@pytest.mark.parametrize("failing", ["tensor", "nn.functional.linear"])
@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("OutOfMemoryError", "CUDA out of memory. Tried to allocate 2.00 MiB", "too little memory"),
        (None, "CUDA error: out of memory\nSearch for `cudaErrorMemoryAllocation'", "too little memory"),
        (None, "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`", "too little memory"),
        (None, "CUDA error: no kernel image is available", "cannot run the network: .* no kernel image"),
    ],
)
def test_a_failing_device_is_the_jobs_fault(failing, kind, text, message, monkeypatch, tmp_path):
    torch = pytest.importorskip("torch")

    def fail(*args, **kwargs):
        raise (getattr(torch, kind) if kind else RuntimeError)(text)

    monkeypatch.setattr(f"torch.{failing}", fail)
    with pytest.raises(DeviceError, match=message):
        on_torch(write_network(tmp_path)).embed(MIXED, 7)


def test_a_missing_device_is_named(tmp_path):
    pytest.importorskip("torch")
    with pytest.raises(DeviceError, match="cuda:99 cannot run"):
        load_network(write_network(tmp_path), device="cuda:99")


def test_without_pytorch_the_message_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "ctxdask.features.dinov2.torch_runtime", raising=False)
    with pytest.raises(InputError, match=r"\[deep\]"):
        load_network(write_network(tmp_path), device="cuda:0")
