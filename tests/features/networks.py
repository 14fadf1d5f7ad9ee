"""Tiny random networks, and features to compare."""

import json

import numpy as np
from safetensors.numpy import save_file

from ctxdask.features.dinov2.weights import Config, tensor_shapes

TINY = {
    "hidden_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "image_size": 24,
    "patch_size": 4,
}
VARIANTS = {
    "plain": {"model_type": "dinov2"},
    "swiglu": {"model_type": "dinov2", "use_swiglu_ffn": True},
    "no bias": {"model_type": "dinov2", "qkv_bias": False},
    "registers": {"model_type": "dinov2_with_registers", "num_register_tokens": 3},
}


def write_network(folder, variant="plain", seed=0, edit=lambda tensors: tensors):
    keys, rng = TINY | VARIANTS[variant], np.random.default_rng(seed)
    tensors = {
        key: rng.normal("norm" in key and "weight" in key, 0.15, shape).astype(np.float32)
        for key, shape in tensor_shapes(Config(**keys)).items()
    }
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(keys))
    save_file(edit(tensors), folder / "model.safetensors")
    return str(folder)


def noise(*sizes):
    rng = np.random.default_rng(0)
    return [rng.integers(256, size=(*size, 3), dtype=np.uint8) for size in sizes]


def tokens(embedding):
    return np.vstack([embedding.cls_token, *embedding.patches])


def cosines(first, second):
    return (first * second).sum(axis=-1) / np.linalg.norm(first, axis=-1) / np.linalg.norm(second, axis=-1)
