"""The GPU path, on PyTorch's CPU device."""

import sys

import numpy as np
import pytest

from ctxdask.core.errors import CtxdaskError, ImageError, InputError
from ctxdask.features import DeviceError, worker_device
from ctxdask.features.dinov2.architecture import Transformer
from ctxdask.features.dinov2.network import Network, load_network
from ctxdask.features.dinov2.onnx_runtime import OnnxRuntime
from ctxdask.features.dinov2.weights import load_weights
from tests.features.networks import noise, tokens, write_network

MIXED = noise(*((8 + n, 48 - n) for n in range(40)))


class SmallDevice:
    """A network on a device that has room for `room` images, and records its batches' sizes."""

    def __init__(self, folder, room):
        torch = pytest.importorskip("torch")
        from ctxdask.features.dinov2.torch_runtime import TorchRuntime

        transformer, self.batches = Transformer(load_weights(write_network(folder, "registers"))), []

        def forward(operations, patches, positions):
            self.batches.append(len(patches))
            if len(patches) > room:
                raise torch.OutOfMemoryError
            return Transformer.forward(transformer, operations, patches, positions)

        transformer.forward = forward
        self.network = Network(TorchRuntime(transformer, "cpu"), exact=False)


def assert_as_on_the_cpu(embeddings, folder, rgbs, cells):
    plain = Network(OnnxRuntime(Transformer(load_weights(str(folder))), quantized=False), exact=False)
    for ours, expected in zip(embeddings, plain.embed(rgbs, cells), strict=True):
        np.testing.assert_allclose(tokens(ours), tokens(expected), atol=1e-4)


def test_workers_take_the_gpus_in_turn():
    assert [worker_device(n, 3) for n in range(5)] == ["cuda:0", "cuda:1", "cuda:2", "cuda:0", "cuda:1"]
    assert worker_device(4, 0) is None


@pytest.mark.parametrize(("room", "batches"), [(32, [32, 8]), (10, [32, 16, 8, 8, 8, 8, 8])])
def test_mixed_shapes_fill_the_largest_batches_that_fit(room, batches, tmp_path):
    device = SmallDevice(tmp_path, room)
    embeddings = device.network.embed(MIXED, 7)
    assert device.batches == batches
    assert len({embedding.patches.shape for embedding in embeddings}) > 8
    assert_as_on_the_cpu(embeddings, tmp_path, MIXED, 7)


def test_large_grids_get_the_same_windows_as_on_the_cpu(tmp_path):
    rgbs = noise((150, 200), (20, 200))
    assert_as_on_the_cpu(SmallDevice(tmp_path, 32).network.embed(rgbs, 50), tmp_path, rgbs, 50)


@pytest.mark.parametrize("cells", [7, 50])
def test_no_room_for_one_image_is_the_jobs_fault(cells, tmp_path):
    with pytest.raises(CtxdaskError, match="too little memory") as caught:
        SmallDevice(tmp_path, 0).network.embed(MIXED[19:21], cells)
    assert not isinstance(caught.value, ImageError)


def test_a_missing_device_is_named(tmp_path):
    pytest.importorskip("torch")
    with pytest.raises(DeviceError, match="cuda:99 cannot run"):
        load_network(write_network(tmp_path), device="cuda:99")


def test_without_pytorch_the_message_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "ctxdask.features.dinov2.torch_runtime", raising=False)
    with pytest.raises(InputError, match=r"\[deep\]"):
        load_network(write_network(tmp_path), device="cuda:0")
