"""The network on a PyTorch device."""

from collections.abc import Callable
from functools import partial
from itertools import chain

import numpy as np
import torch
from torch.nn import functional

from ctxdask.features.devices import DeviceError, is_out_of_memory
from ctxdask.features.dinov2.architecture import Affine, Transformer
from ctxdask.features.dinov2.windows import Windows

_Attention = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, int], torch.Tensor]


class TorchRuntime:
    """Runs one image at a time, so that its features depend on no other, and many workers fit on one GPU.

    With `half`, the blocks' products and attention are in float16. Residuals and norms stay in float32.
    """

    def __init__(self, transformer: Transformer, device: str, half: bool) -> None:
        self.transformer, self.device = transformer, device
        self._special = transformer.special_tokens.shape[1]
        self._dtype = torch.float16 if half else torch.float32
        self._weights: dict[torch.dtype, dict[int, torch.Tensor]] = {}
        try:
            self._weights_in(self._dtype)
        except (RuntimeError, AssertionError) as error:  # a build without CUDA asserts
            raise self._failure(error) from error

    def run(self, patches: np.ndarray, positions: np.ndarray, windows: Windows | None) -> np.ndarray:
        """One image's last hidden state, with attention in `windows`, or else over its whole grid."""
        try:
            state = self._forward(patches, positions, windows, self._dtype)
            if not np.isfinite(state).all():  # a fine-tuned network may pass float16's range
                state = self._forward(patches, positions, windows, torch.float32)
        except RuntimeError as error:
            raise self._failure(error) from error
        return state

    def _weights_in(self, dtype: torch.dtype) -> dict[int, torch.Tensor]:
        if dtype not in self._weights:
            network = self.transformer
            products = [x for b in network.blocks for x in (b.qkv, b.attention_out, b.mlp_in, b.mlp_out)]
            norms = [x for b in network.blocks for x in (b.attention_norm, b.mlp_norm)]
            others = [network.special_tokens, *chain(network.embedding, network.final_norm, *norms)]
            converted = {id(array): self._tensor(array).to(dtype) for array in chain(*products)}
            self._weights[dtype] = converted | {id(array): self._tensor(array) for array in others}
        return self._weights[dtype]

    @torch.inference_mode()
    def _forward(
        self, patches: np.ndarray, positions: np.ndarray, windows: Windows | None, dtype: torch.dtype
    ) -> np.ndarray:
        attention: _Attention = self._whole_attention
        if windows is not None:
            attention = partial(self._windowed_attention, Windows(*map(self._tensor, windows)))
        operations = _Operations(self.transformer, self._weights_in(dtype), attention)
        states = self.transformer.forward(operations, self._tensor(patches[None]), self._tensor(positions))
        return states[0].cpu().numpy()

    def _whole_attention(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, depth: int
    ) -> torch.Tensor:
        return self._attend(query, key, value, None)

    def _windowed_attention(
        self, windows: Windows, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, depth: int
    ) -> torch.Tensor:
        keys, bias = windows.keys[depth], torch.as_tensor(windows.bias[None], dtype=query.dtype)
        cells = self._attend(query[0, windows.queries], key[0, keys], value[0, keys], bias)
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
        if is_out_of_memory(error):
            return DeviceError(
                f"{self.device} has too little memory for the network and one image. Each worker needs "
                "about 1 GB of it, or more. Use fewer workers (--workers), fewer cells or a smaller network, "
                "or set CUDA_VISIBLE_DEVICES to nothing to use the CPU."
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
        return self.linear(patches, layer)

    def linear(self, x: torch.Tensor, layer: Affine) -> torch.Tensor:
        weight, bias = self._of(layer)
        return functional.linear(x.to(weight.dtype), weight, bias)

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
