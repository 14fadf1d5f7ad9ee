"""Moving the network's edges to where a label's own are drawn: people draw boxes loosely or tightly."""

import numpy as np

from ctxdask.fewshot.linear import fit_ridge

_FARTHEST = 0.12  # of a side


def grow(boxes: np.ndarray, growth: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Boxes in cells with their widths and heights multiplied by ``exp(growth)``, within the grid."""
    margins = (boxes[:, 2:] - boxes[:, :2]) * np.expm1(growth, dtype=np.float32) / 2
    return np.clip(boxes + np.hstack([-margins, margins]), 0, np.array(shape[::-1] * 2, np.float32))


def fit_growth(found: np.ndarray, truth: np.ndarray, sample_weight: np.ndarray) -> np.ndarray:
    """What `grow` takes, from pairs of boxes. It is shrunk towards 0, so one pair is enough."""
    ratios = np.log(_sides(truth) / _sides(found))[:, :2]
    common = ratios.mean(axis=1, keepdims=True)
    total = sample_weight.sum()
    return sample_weight @ (common / (total + 1.6) + (ratios - common) / (total + 8))


def pull(offsets: np.ndarray, precision: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """What `grow` takes to move boxes towards their label's usual shape, the more the less sure they are.

    `offsets` lead from each box's log side and log aspect to the usual ones, which have this `precision`.
    `errors` are expected at each box's edges, as shares of a side.
    """
    doubt = errors[:, None] ** 2 * (1, 2) * precision
    side, aspect = (offsets * doubt / (doubt + 1 + offsets**2 * precision / 3)).T
    return np.column_stack([side + aspect / 2, side - aspect / 2])


def edge_features(
    boxes: np.ndarray, vectors: np.ndarray, qualities: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    """What predicts a box's errors: its look, its size, the network's opinion, and how near the border is."""
    sides = _sides(boxes)
    gaps = np.hstack([boxes[:, :2], shape[::-1] - boxes[:, 2:]]) / sides
    border = 3 * np.minimum(gaps, 0.15), 10 * gaps * (gaps < 0.08)
    return np.hstack([vectors, 0.15 * np.log(sides[:, :2]), 0.1 * qualities[:, :4], *border])


def fit_shifts(features: np.ndarray, found: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """A ridge regression of each edge's error, from pairs of boxes; with too few, one that moves none."""
    if len(found) < 20:
        return np.zeros((features.shape[1] + 1, 4))
    errors = np.clip((truth - found) / _sides(found), -_FARTHEST, _FARTHEST)
    return fit_ridge(features, errors, 4 / len(found))


def shift(boxes: np.ndarray, features: np.ndarray, shifts: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """The boxes, mended by `fit_shifts`."""
    moves = np.clip(features @ shifts[:-1] + shifts[-1], -_FARTHEST, _FARTHEST)
    return np.clip(boxes + moves * np.tile(boxes[:, 2:] - boxes[:, :2], 2), 0, shape[::-1] * 2)


def _sides(boxes: np.ndarray) -> np.ndarray:
    return np.tile(np.maximum(boxes[:, 2:] - boxes[:, :2], 0.01), 2)
