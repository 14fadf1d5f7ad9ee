"""DINOv2's patch and whole-image features."""

from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from ctxdask.core.errors import InputError

DEFAULT_MODEL = "facebook/dinov2-small"
_MEAN = np.array([0.485, 0.456, 0.406], np.float32) * 255
_SPREAD = np.array([0.229, 0.224, 0.225], np.float32) * 255


@lru_cache(maxsize=1)
def _network(model: str) -> Any:
    try:
        import transformers
    except ImportError as error:
        raise InputError('features = "dinov2" needs the deep extra: pip install ".[deep]"') from error
    return transformers.AutoModel.from_pretrained(model).eval()


def embed(rgb: np.ndarray, cells: int, model: str = DEFAULT_MODEL) -> tuple[np.ndarray, np.ndarray]:
    """Patch features (h, w, d), with `cells` on the longer side, and the class token (d,)."""
    network = _network(model)
    import torch

    rows, columns = (max(1, round(side * cells / max(rgb.shape[:2]))) for side in rgb.shape[:2])
    patch = network.config.patch_size
    shrinking = cells * patch < max(rgb.shape[:2])
    pixels = cv2.resize(
        rgb, (columns * patch, rows * patch), interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_CUBIC
    )
    with torch.inference_mode():
        batch = torch.from_numpy((pixels - _MEAN) / _SPREAD).permute(2, 0, 1)[None]
        tokens = network(pixel_values=batch).last_hidden_state[0].numpy()
    return tokens[1:].reshape(rows, columns, -1), tokens[0]
