"""Deep patch features, compressed to 128 bytes a cell."""

import numpy as np

from ctxdask.core.fitted import Fitted, Parameter

CHANNELS = 128
UNIT = 20.0  # stored steps per standard deviation, so int8 reaches past six of them


def fit_projection(samples: np.ndarray) -> Fitted:
    """Whitening PCA of (n, d) patch features. Directions that the sample does not span project to 0."""
    samples = np.asarray(samples, np.float64)
    mean = samples.mean(axis=0)
    centred = samples - mean
    variances, directions = np.linalg.eigh(centred.T @ centred / len(samples))
    kept = np.flatnonzero(variances > 1e-9 * max(variances[-1], 1e-9))[::-1][:CHANNELS]
    axes = np.zeros((samples.shape[1], CHANNELS), np.float32)
    axes[:, : len(kept)] = directions[:, kept] * UNIT / np.sqrt(variances[kept])
    return Fitted(
        {
            "mean": Parameter(("feature",), mean.astype(np.float32), "The mean patch feature"),
            "axes": Parameter(("feature", "component"), axes, "Principal axes, scaled to whiten"),
        }
    )


def project(fitted: Fitted, patches: np.ndarray) -> np.ndarray:
    """int8 (h, w, 128): ``round((patches - mean) @ axes)``, in which one standard deviation is `UNIT`."""
    flat = patches.reshape(-1, patches.shape[-1]).astype(np.float32) - fitted["mean"]
    steps = np.clip(np.rint(flat @ fitted["axes"]), -127, 127)
    return steps.astype(np.int8).reshape(*patches.shape[:-1], CHANNELS)
