"""Images in, patch features and class tokens out."""

import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np

from ctxdask.core.errors import InputError
from ctxdask.core.scene import grid_shape
from ctxdask.features.dinov2.architecture import Transformer
from ctxdask.features.dinov2.weights import load_weights, network_identity
from ctxdask.features.dinov2.windows import WHOLE_ATTENTION_CELLS, Windows, attention_windows

_LOADING = threading.Lock()


class Embedding(NamedTuple):
    """The network's float32 output for one image."""

    patches: np.ndarray  # (rows, columns, channels)
    cls_token: np.ndarray  # (channels,)


class Runtime(Protocol):
    """Runs a `Transformer` on some device."""

    transformer: Transformer

    def run(self, patches: np.ndarray, positions: np.ndarray, windows: Windows | None) -> np.ndarray: ...


class Network:
    """A loaded DINOv2. See `load_network`."""

    def __init__(self, runtime: Runtime, exact: bool) -> None:
        self.runtime, self.exact = runtime, exact

    def embed(self, rgbs: Sequence[np.ndarray], cells: int) -> list[Embedding]:
        """The features of each uint8 (height, width, 3) image, with `cells` on its longer side."""
        return [self._embed(rgb, grid_shape(rgb.shape[0], rgb.shape[1], cells)) for rgb in rgbs]

    def _embed(self, rgb: np.ndarray, shape: tuple[int, int]) -> Embedding:
        transformer = self.runtime.transformer
        special, layers = transformer.special_tokens.shape[1], len(transformer.blocks)
        whole = self.exact or shape[0] * shape[1] <= WHOLE_ATTENTION_CELLS
        windows = None if whole else attention_windows(shape, special, layers)
        state = self.runtime.run(transformer.patches(rgb, shape), transformer.positions(shape), windows)
        return Embedding(state[special:].reshape(*shape, -1), state[0])


def load_network(
    network: str, *, identity: str | None = None, exact: bool = False, device: str | None = None
) -> Network:
    """A network by name or folder. A process loads it once.

    Parameters
    ----------
    identity
        If given, weights with another `network_identity` are refused.
    exact
        Use float32, and attention over the whole grid. The default uses 8-bit products on a CPU,
        float16 ones on a GPU, and windows on large grids.
    device
        A PyTorch device, such as ``"cuda:1"``. The default is ONNX Runtime on the CPU.
    """
    with _LOADING:
        found = network_identity(network)
        if identity not in (None, found):
            raise InputError(
                f"the network {network!r} has other weights (hash {found[:12]}) than these features were "
                f"made with ({identity!s:.12}). Restore those weights, or index the images again."
            )
        return _load(network, found, exact, device)


@lru_cache(maxsize=2)
def _load(network: str, identity: str, exact: bool, device: str | None) -> Network:
    """`identity` is only the cache's key, so that changed weights are read again."""
    transformer = Transformer(load_weights(network))
    if device is None:
        from ctxdask.features.dinov2.onnx_runtime import OnnxRuntime

        return Network(OnnxRuntime(transformer, quantized=not exact), exact)
    try:
        from ctxdask.features.dinov2.torch_runtime import TorchRuntime
    except ImportError as error:
        raise InputError(f'the device {device!r} needs PyTorch: pip install ".[deep]"') from error
    return Network(TorchRuntime(transformer, device, half=not exact), exact)
