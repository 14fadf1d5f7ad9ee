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
    batch_size: int

    def run(self, patches: Sequence[np.ndarray], positions: Sequence[np.ndarray]) -> list[np.ndarray]: ...
    def run_windowed(self, patches: np.ndarray, positions: np.ndarray, windows: Windows) -> np.ndarray: ...


class Network:
    """A loaded DINOv2. See `load_network`."""

    def __init__(self, runtime: Runtime, exact: bool) -> None:
        self.runtime, self.exact = runtime, exact

    def embed(self, rgbs: Sequence[np.ndarray], cells: int) -> list[Embedding]:
        """The features of each uint8 (height, width, 3) image, with `cells` on its longer side."""
        transformer = self.runtime.transformer
        special, layers = transformer.special_tokens.shape[1], len(transformer.blocks)
        shapes = [grid_shape(rgb.shape[0], rgb.shape[1], cells) for rgb in rgbs]
        patches = [transformer.patches(rgb, shape) for rgb, shape in zip(rgbs, shapes, strict=True)]
        positions = {shape: transformer.positions(shape) for shape in set(shapes)}
        whole = [i for i, one in enumerate(patches) if self.exact or len(one) <= WHOLE_ATTENTION_CELLS]
        outputs = self.runtime.run([patches[i] for i in whole], [positions[shapes[i]] for i in whole])
        states = dict(zip(whole, outputs, strict=True))
        for i, shape in enumerate(shapes):
            if i not in states:
                windows = attention_windows(shape, special, layers)
                states[i] = self.runtime.run_windowed(patches[i], positions[shape], windows)
        return [Embedding(states[i][special:].reshape(*s, -1), states[i][0]) for i, s in enumerate(shapes)]


def load_network(
    network: str, *, identity: str | None = None, exact: bool = False, device: str | None = None
) -> Network:
    """A network by name or folder. A process loads it once.

    Parameters
    ----------
    identity
        If given, weights with another `network_identity` are refused.
    exact
        Use float32, and attention over the whole grid. The default uses 8-bit products on a CPU, and
        windows on large grids.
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
    return Network(TorchRuntime(transformer, device), exact)
