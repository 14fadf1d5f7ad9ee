"""The vision transformer, written once over the operations that each runtime provides."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np
from PIL import Image

from ctxdask.features.dinov2.weights import Weights
from ctxdask.features.grid import resized

_MEAN = np.array([0.485, 0.456, 0.406], np.float32) * 255  # of ImageNet's colours
_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32) * 255
_MIGRATION = 0.75  # SmoothQuant's alpha

Tensor = Any  # a runtime's (images, tokens, channels) array


class Affine(NamedTuple):
    """A linear layer's (outputs, inputs) weight, or a layer norm's gain, and its bias."""

    weight: np.ndarray
    bias: np.ndarray


class Block(NamedTuple):
    """A transformer block, with its layer scales folded into `attention_out` and `mlp_out`."""

    attention_norm: Affine
    qkv: Affine
    attention_out: Affine
    mlp_norm: Affine
    mlp_in: Affine
    mlp_out: Affine


class Operations(Protocol):
    """What a runtime must provide to `forward`."""

    def add(self, first: Tensor, second: Tensor) -> Tensor: ...
    def prepend(self, tokens: np.ndarray, x: Tensor) -> Tensor: ...
    def layer_norm(self, x: Tensor, norm: Affine) -> Tensor: ...
    def embed(self, patches: Tensor, layer: Affine) -> Tensor: ...
    def linear(self, x: Tensor, layer: Affine) -> Tensor: ...
    def attention(
        self, x: Tensor, qkv: Tensor, depth: int, finish: Callable[[Tensor, Tensor], Tensor]
    ) -> Tensor:
        """``finish(x, the attention's output)``. It acts on each token alone, so it may be run in parts."""

    def activated_linear(self, x: Tensor, layer: Affine) -> Tensor:
        """GELU or SwiGLU, then `layer`."""


class Transformer:
    """A network's weights, arranged for inference. The arrangement changes no result beyond rounding."""

    def __init__(self, weights: Weights) -> None:
        self.config, self._tensors = weights.config, weights.tensors
        positions = self._tensors["embeddings.position_embeddings"]
        side = self.config.image_size // self.config.patch_size
        self._positions = positions[0, 1:].reshape(side, side, -1)
        self.special_tokens = self._tensors["embeddings.cls_token"] + positions[:, :1]
        if self.config.registers:
            self.special_tokens = np.hstack(
                [self.special_tokens, self._tensors["embeddings.register_tokens"]]
            )
        # The layer takes raw pixels: it absorbs the normalisation of their colours.
        kernel, bias = self._affine("embeddings.patch_embeddings.projection")
        kernel = kernel.transpose(0, 2, 3, 1) / _DEVIATION
        self.embedding = Affine(kernel.reshape(len(kernel), -1), bias - (kernel * _MEAN).sum(axis=(1, 2, 3)))
        self.final_norm = self._affine("layernorm")
        self.blocks = list(self._blocks())
        del self._tensors

    def forward(self, ops: Operations, patches: Tensor, positions: Tensor) -> Tensor:
        """The last hidden state: the class token, any registers, then the cells in row-major order."""
        x = ops.prepend(self.special_tokens, ops.add(ops.embed(patches, self.embedding), positions))
        for depth, block in enumerate(self.blocks):
            qkv = ops.linear(ops.layer_norm(x, block.attention_norm), block.qkv)
            x = ops.attention(x, qkv, depth, partial(_finish_block, ops, block))
        return ops.layer_norm(x, self.final_norm)

    def patches(self, rgb: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        """uint8 (cells, pixels * 3): the pixels of each cell of a grid."""
        size = self.config.patch_size
        cells = resized(rgb, shape, size).reshape(shape[0], size, shape[1], size * 3).swapaxes(1, 2)
        return cells.reshape(shape[0] * shape[1], -1)

    def positions(self, shape: tuple[int, int]) -> np.ndarray:
        """(cells, channels): the position embeddings, resampled for a grid as the publisher does."""
        side = len(self._positions)
        antialias = self.config.model_type == "dinov2_with_registers"
        down, across = (_bicubic(side, length, antialias) for length in shape)
        rows = (down @ self._positions.reshape(side, -1)).reshape(shape[0], side, -1)
        return (across @ rows).reshape(shape[0] * shape[1], -1)

    def _affine(self, name: str) -> Affine:
        weight = self._tensors[f"{name}.weight"]
        return Affine(weight, self._tensors.get(f"{name}.bias", np.zeros(len(weight), np.float32)))

    def _scaled(self, name: str, layer_scale: str) -> Affine:
        (weight, bias), scale = self._affine(name), self._tensors[f"{layer_scale}.lambda1"]
        return Affine(weight * scale[:, None], bias * scale)

    def _blocks(self) -> Iterator[Block]:
        mlp_in, mlp_out = ("weights_in", "weights_out") if self.config.use_swiglu_ffn else ("fc1", "fc2")
        for depth in range(self.config.num_hidden_layers):
            at = f"encoder.layer.{depth}"
            parts = [self._affine(f"{at}.attention.attention.{name}") for name in ("query", "key", "value")]
            qkv = Affine(*map(np.concatenate, zip(*parts, strict=True)))
            yield Block(
                *_smoothed(self._affine(f"{at}.norm1"), qkv),
                self._scaled(f"{at}.attention.output.dense", f"{at}.layer_scale1"),
                *_smoothed(self._affine(f"{at}.norm2"), self._affine(f"{at}.mlp.{mlp_in}")),
                self._scaled(f"{at}.mlp.{mlp_out}", f"{at}.layer_scale2"),
            )


def _finish_block(ops: Operations, block: Block, x: Tensor, attended: Tensor) -> Tensor:
    x = ops.add(x, ops.linear(attended, block.attention_out))
    hidden = ops.linear(ops.layer_norm(x, block.mlp_norm), block.mlp_in)
    return ops.add(x, ops.activated_linear(hidden, block.mlp_out))


def _smoothed(norm: Affine, layer: Affine) -> tuple[Affine, Affine]:
    """Move the norm's outlying gains into the next layer, so that its outputs fit one 8-bit range.

    This is SmoothQuant (Xiao et al. 2023), with the ranges estimated from the norm in place of data.
    """
    ranges = np.abs(norm.weight) + np.abs(norm.bias) / 3 + 1e-3
    scale = ranges**_MIGRATION / (np.linalg.norm(layer.weight, axis=0) + 1e-12) ** (1 - _MIGRATION)
    return Affine(norm.weight / scale, norm.bias / scale), Affine(layer.weight * scale, layer.bias)


def _bicubic(old: int, new: int, antialias: bool) -> np.ndarray:
    """The (new, old) matrix of PyTorch's bicubic resampling: Pillow's with antialiasing, else OpenCV's."""
    identity = np.eye(old, dtype=np.float32)
    if antialias:
        return np.asarray(Image.fromarray(identity).resize((old, new), Image.Resampling.BICUBIC))
    return cv2.resize(identity, (old, new), interpolation=cv2.INTER_CUBIC)
