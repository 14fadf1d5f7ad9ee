"""Patch features, compressed by PCA to one byte a channel."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ctxdask.core.fitted import Fitted, Parameter
from ctxdask.core.random import keyed_rng
from ctxdask.features.dead_leaves import dead_leaves
from ctxdask.features.dinov2.network import Network, load_network

CHANNELS = 256
LEADING_CHANNELS = 128  # all that store format 1 kept, and all that the linear models read
UNIT = 20.0  # stored units per standard deviation, so int8 reaches past six of them
STEP = 5  # stored values are multiples of this, so that they compress to about half a byte
SHIPPED = Path(__file__).with_name("projection.npz")  # made by benchmarks/train_projection.py
_GENERATED_IMAGES, _GENERATED_CELLS = 64, 16


def fixed_projection(network: str, identity: str) -> Fitted:
    """A network's projection, which depends on no collection.

    The default network's is shipped. Any other's is fitted to generated images, in float32 so that
    machines agree.
    """
    with np.load(SHIPPED) as shipped:
        if shipped["identity"] == identity:
            return _projection(shipped["mean"], shipped["axes"])
    rng = keyed_rng(0, "projection")
    images = (dead_leaves(rng) for _ in range(_GENERATED_IMAGES))
    exact = load_network(network, identity=identity, exact=True)
    return fit_projection(patch_features(exact, images, _GENERATED_CELLS))


def patch_features(network: Network, images: Iterable[np.ndarray], cells: int) -> np.ndarray:
    """(n, d): the features of every cell of the images."""
    grids = (network.embed([rgb], cells)[0].patches for rgb in images)
    return np.concatenate([grid.reshape(-1, grid.shape[-1]) for grid in grids])


def fit_projection(samples: np.ndarray) -> Fitted:
    """Whitening PCA of (n, d) patch features. Directions that the sample does not span project to 0."""
    from sklearn.decomposition import PCA  # slow to import, and the default network never needs it

    pca = PCA(min(CHANNELS, *samples.shape), svd_solver="covariance_eigh").fit(samples.astype(np.float64))
    variances = pca.explained_variance_
    kept = np.count_nonzero(variances > 1e-9 * variances[0])
    axes = np.zeros((samples.shape[1], CHANNELS))
    axes[:, :kept] = pca.components_[:kept].T * UNIT / np.sqrt(variances[:kept])
    return _projection(pca.mean_, axes)


def _projection(mean: np.ndarray, axes: np.ndarray) -> Fitted:
    return Fitted(
        {
            "mean": Parameter(("feature",), mean.astype(np.float32), "The mean patch feature"),
            "axes": Parameter(
                ("feature", "component"), axes.astype(np.float32), "Principal axes, scaled to whiten"
            ),
        }
    )


def project(fitted: Fitted, patches: np.ndarray, step: int = STEP) -> np.ndarray:
    """int8 (h, w, channels): ``(patches - mean) @ axes``, rounded to a multiple of `step`."""
    flat = patches.reshape(-1, patches.shape[-1]).astype(np.float32, copy=False) - fitted["mean"]
    steps = np.clip(np.rint(flat @ (fitted["axes"] / step)), -(127 // step), 127 // step)
    return (steps.astype(np.int8) * np.int8(step)).reshape(*patches.shape[:-1], -1)


def channel_scales(fitted: Fitted) -> np.ndarray:
    """(channels,): factors that undo the whitening, and so restore the network's own distances."""
    lengths = np.linalg.norm(fitted["axes"], axis=0)
    return np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0)
