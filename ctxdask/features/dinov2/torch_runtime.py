"""The network in float32 on a PyTorch device, in padded batches."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from ctxdask.features.devices import DeviceError
from ctxdask.features.dinov2.architecture import Affine, Transformer
from ctxdask.features.dinov2.windows import Windows

_BATCH_SIZE = 32

_Attention = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, int], torch.Tensor]


class TorchRuntime:
    """Images of any shapes share a batch: their tokens are padded, and the padding is masked.

    `batch_size` is halved for good whenever the device runs out of memory.
    """

    def __init__(self, transformer: Transformer, device: str) -> None:
        self.transformer, self.device, self.batch_size = transformer, device, _BATCH_SIZE
        self._special = transformer.special_tokens.shape[1]
        layers = [transformer.embedding, transformer.final_norm, *(x for b in transformer.blocks for x in b)]
        arrays = [transformer.special_tokens, *(array for layer in layers for array in layer)]
        try:
            self._weights = {id(array): self._tensor(array) for array in arrays}
        except (RuntimeError, AssertionError) as error:  # a build without CUDA asserts
            raise self._failure(error) from error

    def run(self, patches: Sequence[np.ndarray], positions: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Each image's last hidden state, with attention over its whole grid."""
        waiting = sorted(range(len(patches)), key=lambda i: -len(patches[i]))  # so that little is padded
        states: dict[int, np.ndarray] = {}
        while batch := waiting[: self.batch_size]:
            try:
                outputs = self._forward([patches[i] for i in batch], [positions[i] for i in batch], None)
            except RuntimeError as error:
                if not isinstance(error, torch.OutOfMemoryError) or len(batch) == 1:
                    raise self._failure(error) from error
                self.batch_size = len(batch) // 2
            else:
                states.update(zip(batch, outputs, strict=True))
                del waiting[: len(batch)]
        return [states[i] for i in range(len(patches))]

    def run_windowed(self, patches: np.ndarray, positions: np.ndarray, windows: Windows) -> np.ndarray:
        """One image's last hidden state. Its windows are the batch."""
        try:
            return self._forward([patches], [positions], windows)[0]
        except RuntimeError as error:
            raise self._failure(error) from error

    @torch.inference_mode()
    def _forward(
        self, patches: Sequence[np.ndarray], positions: Sequence[np.ndarray], windows: Windows | None
    ) -> list[np.ndarray]:
        lengths = [self._special + len(one) for one in patches]
        if windows is None:
            real = self._tensor(np.arange(max(lengths)) < np.array(lengths)[:, None])
            attention = partial(self._padded_attention, real[:, None, None])
        else:
            attention = partial(self._windowed_attention, Windows(*map(self._tensor, windows)))
        inputs = (pad_sequence(list(map(self._tensor, x)), batch_first=True) for x in (patches, positions))
        operations = _Operations(self.transformer, self._weights, attention)
        states = self.transformer.forward(operations, *inputs).cpu().numpy()
        return [state[:length] for state, length in zip(states, lengths, strict=True)]

    def _padded_attention(
        self, real: torch.Tensor, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, depth: int
    ) -> torch.Tensor:
        return self._attend(query, key, value, real)

    def _windowed_attention(
        self, windows: Windows, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, depth: int
    ) -> torch.Tensor:
        keys = windows.keys[depth]
        cells = self._attend(query[0, windows.queries], key[0, keys], value[0, keys], windows.bias[None])
        special = self._attend(query[:, : self._special], key, value, None)
        return torch.cat([special, cells.flatten(0, 1)[windows.order][None]], dim=1)

    def _attend(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor | None
    ) -> torch.Tensor:
        heads = self.transformer.config.num_attention_heads
        query, key, value = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in (query, key, value))
        return functional.scaled_dot_product_attention(query, key, value, mask).transpose(1, 2).flatten(2)

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.tensor(np.ascontiguousarray(array), device=self.device)

    def _failure(self, error: Exception) -> DeviceError:
        if isinstance(error, torch.OutOfMemoryError):
            return DeviceError(
                f"{self.device} has too little memory for the network and one image. Use fewer workers, "
                "fewer cells or a smaller network, or set CUDA_VISIBLE_DEVICES to nothing to use the CPU."
            )
        return DeviceError(f"{self.device} cannot run the network: {error}")


class _Operations:
    """`Operations` on tensors. `weights` holds the device's copy of each array, by its `id`."""

    def __init__(
        self, transformer: Transformer, weights: dict[int, torch.Tensor], attention: _Attention
    ) -> None:
        self._config, self._weights, self._attention = transformer.config, weights, attention

    def add(self, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        return first + second

    def prepend(self, tokens: np.ndarray, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([self._weights[id(tokens)].expand(len(x), -1, -1), x], dim=1)

    def layer_norm(self, x: torch.Tensor, norm: Affine) -> torch.Tensor:
        gain, bias = self._of(norm)
        return functional.layer_norm(x, x.shape[-1:], gain, bias, self._config.layer_norm_eps)

    def embed(self, patches: torch.Tensor, layer: Affine) -> torch.Tensor:
        return self.linear(patches.float(), layer)

    def linear(self, x: torch.Tensor, layer: Affine) -> torch.Tensor:
        return functional.linear(x, *self._of(layer))

    def activated_linear(self, x: torch.Tensor, layer: Affine) -> torch.Tensor:
        if not self._config.use_swiglu_ffn:
            return self.linear(functional.gelu(x), layer)
        gate, value = x.chunk(2, dim=-1)
        return self.linear(functional.silu(gate) * value, layer)

    def attention(
        self, x: torch.Tensor, qkv: torch.Tensor, depth: int, finish: Callable[..., torch.Tensor]
    ) -> torch.Tensor:
        query, key, value = qkv.chunk(3, dim=-1)
        return finish(x, self._attention(query, key, value, depth))

    def _of(self, layer: Affine) -> list[torch.Tensor]:
        return [self._weights[id(array)] for array in layer]
