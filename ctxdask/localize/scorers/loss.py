"""The structured loss over one image's candidate boxes, with margins that depend on overlap."""

from functools import lru_cache

import numpy as np
from scipy.special import expit

from ctxdask.core.boxes import areas, intersections, pairwise_iou
from ctxdask.localize.grid import random_boxes, snapped, with_ring
from ctxdask.localize.scoring import ScoreMaps
from ctxdask.localize.training_data import LabelledGrid

MOST_OBJECTS = 30  # per image, in the hinge loss
_DRAWN, _NEAR_TRUTH = 300, 80
_STRUCTURED, _RANKING, _SHARPNESS = 0.25, 0.5, 15.0
_MASKED = -1e4


def drawn_boxes(image: LabelledGrid, sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Random boxes, drawn without the truth: three quarters near the label's (n, 2) `sizes`, the rest
    uniform.
    """
    grid = np.array(image.shape[::-1])
    sides = sizes[rng.integers(len(sizes), size=_DRAWN)] * grid.max() * rng.lognormal(0, 0.4, (_DRAWN, 2))
    sides = np.minimum(sides, grid)
    corners = rng.random((_DRAWN, 2)) * (grid - sides)
    usual = snapped(np.hstack([corners, corners + sides]), image.shape)
    return np.vstack([usual, random_boxes(_DRAWN // 3, image.shape, rng)])


def boxes_near_truth(image: LabelledGrid, rng: np.random.Generator) -> np.ndarray:
    """The rejected and the true boxes, jittered copies of the latter, and the hulls of pairs of them."""
    boxes, objects = [image.rejected[:MOST_OBJECTS]], image.counted[:MOST_OBJECTS]
    if len(objects):
        copies = objects[np.arange(_NEAR_TRUTH) % len(objects)]
        jitter = rng.normal(size=copies.shape) * rng.uniform(0.05, 0.45, (len(copies), 1))
        pairs = objects[rng.integers(len(objects), size=(2, 3 * (len(objects) - 1)))]
        boxes += [objects, copies + jitter * np.tile(copies[:, 2:] - copies[:, :2], 2)]
        boxes.append(np.hstack([pairs[..., :2].min(axis=0), pairs[..., 2:].max(axis=0)]))
    return snapped(np.vstack(boxes), image.shape)


class Candidates:
    """Boxes of whole cells and their rings, as masks along each axis."""

    def __init__(self, boxes: np.ndarray, theta: float, shape: tuple[int, int]) -> None:
        self.boxes = boxes
        self._masks = [
            [
                _before(n)[each[:, axis + 2]] - _before(n)[each[:, axis]]
                for axis, n in zip((1, 0), shape, strict=True)
            ]
            for each in (boxes, with_ring(boxes, theta, shape))
        ]

    def parts(self, score_maps: ScoreMaps) -> np.ndarray:
        """The (3, n) contributions to the candidates' scores of the box and its size, the ring, and the
        global term.
        """
        assert score_maps.ring is not None
        assert score_maps.sizes is not None
        widths, heights = (self.boxes[:, 2:] - self.boxes[:, :2]).T
        box = self._sums(0, score_maps.box) + score_maps.sizes[heights, widths]
        ring = self._sums(1, score_maps.ring) - self._sums(0, score_maps.ring)
        return np.array([box, ring, np.full(len(box), score_maps.offset)])

    def backward(self, score_gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient with respect to the box and ring maps, from the float32 one for the candidates'
        scores.
        """
        box, outer = ((rows * score_gradient[:, None]).T @ columns for rows, columns in self._masks)
        return box, outer - box

    def _sums(self, region: int, weights: np.ndarray) -> np.ndarray:
        rows, columns = self._masks[region]
        return np.einsum("nx,nx->n", rows @ weights, columns)


@lru_cache(maxsize=512)
def _before(cells: int) -> np.ndarray:
    return np.tri(cells + 1, cells, -1, dtype=np.float32)


def loss_gradient(
    image: LabelledGrid, boxes: np.ndarray, scores: np.ndarray, proposals: int, iou: float
) -> tuple[float, np.ndarray]:
    """The probability that the image's top box is correct, and the loss's gradient with respect to `scores`.

    The first `proposals` boxes were chosen without the truth. They get a logistic loss, weighted by the
    softmax of their scores, and a ranking loss on the probability that a box drawn from that softmax is
    correct. Over all boxes, a soft hinge loss asks each object's boxes to score above 0, and above every
    wrong box by a margin that grows as overlap falls.
    """
    overlap = pairwise_iou(boxes, image.counted)
    best = overlap.max(axis=1, initial=0)
    wrong = (best < iou) & _known(image, boxes)
    score_gradient = np.zeros(len(boxes))

    right = expit((best[:proposals] - iou) * _SHARPNESS) * (best[:proposals] > 0)
    picks = _softmax(np.where((wrong | (best >= iou))[:proposals], scores[:proposals], _MASKED))[1]
    chance = picks @ right
    score_gradient[:proposals] = picks * (
        expit(scores[:proposals]) - right - _RANKING * (right - chance) / (chance + 0.05)
    )

    worst, worst_shares = _softmax(np.where(wrong, scores + 2 * (iou - best), _MASKED))
    push = expit(worst - 1)
    overlap = overlap[:, :MOST_OBJECTS]
    overlap = overlap[:, overlap.max(axis=0) >= iou]  # no box of whole cells matches the rest
    if overlap.size:
        tight = scores[:, None] + 6 * (np.minimum(overlap, 0.85) - 0.75)
        found, found_shares = _softmax(np.where(overlap >= iou, tight, _MASKED))
        beaten, weight = expit(worst - found), overlap.shape[1] ** -0.5
        push += weight * beaten.sum()
        score_gradient -= _STRUCTURED * weight * found_shares @ (beaten + expit(1 - found))
    score_gradient += _STRUCTURED * push * worst_shares
    score_gradient[np.abs(score_gradient) < 1e-6] = 0  # subnormal numbers would slow every product after this
    return float(chance), score_gradient.astype(np.float32)


def _known(image: LabelledGrid, boxes: np.ndarray) -> np.ndarray:
    """Whether a box that matches no counted object is surely wrong."""
    known = np.full(len(boxes), image.complete)
    if not image.complete:
        smaller = np.minimum(areas(boxes)[:, None], areas(image.counted))
        known |= (intersections(boxes, image.counted) > 0.3 * smaller).any(axis=1)
        known |= (pairwise_iou(boxes, np.vstack([image.rejected, image.other_labels])) > 0.6).any(axis=1)
    if len(image.ignored):
        known &= (pairwise_iou(boxes, image.ignored) < 0.4).all(axis=1)
    return known


def _softmax(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log-sum-exp and the softmax along the first axis. The softmax is 0 if every value is masked."""
    peak = values.max(axis=0)
    powers = np.exp(np.maximum(values - peak, -50))
    total = powers.sum(axis=0)
    return peak + np.log(total), powers / total * (peak > _MASKED)
