"""DINOv2's patch and whole-image features (Oquab et al. 2023)."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ctxdask.core.errors import InputError
from ctxdask.features.grid import grid_shape, resized

DEFAULT_MODEL = "facebook/dinov2-small"
_GPU_BATCH = 32
_MEAN = np.array([0.485, 0.456, 0.406], np.float32) * 255
_SPREAD = np.array([0.229, 0.224, 0.225], np.float32) * 255


@lru_cache(maxsize=1)
def _network(model: str) -> Any:
    try:
        import torch
        import transformers
    except ImportError as error:
        raise InputError('features = "dinov2" needs ctxdask[deep]: pip install ".[deep]"') from error
    transformers.logging.disable_progress_bar()
    try:
        network = transformers.AutoModel.from_pretrained(model, use_safetensors=True, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load the network {model!r}: {str(error).splitlines()[0]}") from error
    if not network.config.model_type.startswith("dinov2"):
        raise InputError(f"the network {model!r} is a {network.config.model_type}, not a DINOv2")
    return network.eval().to("cuda" if torch.cuda.is_available() else "cpu")


def batch_size(model: str = DEFAULT_MODEL) -> int:
    """Images per pass. It is 1 on the CPU, where batches gain nothing and would change the last bits."""
    return _GPU_BATCH if _network(model).device.type == "cuda" else 1


def embed_many(
    rgbs: Sequence[np.ndarray], cells: int, model: str = DEFAULT_MODEL
) -> list[tuple[np.ndarray, np.ndarray]]:
    """`embed` for each image. Those with grids of one shape share a pass, so nothing is padded."""
    network, size = _network(model), batch_size(model)
    import torch

    shapes = [grid_shape(rgb.shape[0], rgb.shape[1], cells) for rgb in rgbs]
    results = {}
    for shape in set(shapes):
        alike = [i for i, other in enumerate(shapes) if other == shape]
        for batch in (alike[start : start + size] for start in range(0, len(alike), size)):
            pixels = np.stack([resized(rgbs[i], shape, network.config.patch_size) for i in batch])
            with torch.inference_mode():
                inputs = torch.from_numpy((pixels - _MEAN) / _SPREAD).to(network.device).permute(0, 3, 1, 2)
                outputs = network(pixel_values=inputs).last_hidden_state.float().cpu().numpy()
            for i, tokens in zip(batch, outputs, strict=True):
                results[i] = tokens[-shape[0] * shape[1] :].reshape(*shape, -1), tokens[0]
    return [results[i] for i in range(len(rgbs))]


def embed(rgb: np.ndarray, cells: int, model: str = DEFAULT_MODEL) -> tuple[np.ndarray, np.ndarray]:
    """Patch features (h, w, d), with `cells` on the longer side, and the class token (d,)."""
    return embed_many([rgb], cells, model)[0]
