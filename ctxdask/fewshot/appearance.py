"""What a label's boxes, and the images that hold them, look like."""

from typing import NamedTuple

import numpy as np

from ctxdask.fewshot.background import Background
from ctxdask.fewshot.cells import normalise
from ctxdask.fewshot.linear import fit_logistic

_EXPANSION_IMAGES = 16
_TRUSTED = 0.38, 0.58  # the cosines to the examples at which a region starts to count as one, and fully does
_KERNEL_WIDTH = 0.4
_NOISE = 0.15, 0.1  # the ridge penalty of a right box, and of a wrong one
RIGHT, _WRONG = 0.75, 0.1  # the likeness that a right box should have, and a wrong one at most
_RIVALS = 8
_UNRELATED = 0.2  # a cosine to a rival that says nothing


class Appearance(NamedTuple):
    """A box's likeness is its cosine to a prototype, plus a kernel ridge regression of what that leaves."""

    prototype: np.ndarray  # (axes,)
    anchors: np.ndarray  # (n, axes): boxes of the label, and others that resemble them
    coefficients: np.ndarray  # (n,)
    shape: np.ndarray  # (2, 2): the mean, then the precision, of a box's log side and log aspect
    token_filter: np.ndarray  # (TOKEN + 1,): on class tokens, then the intercept
    rivals: np.ndarray = np.empty((0, 0), np.float32)  # (n, axes): the mean boxes of similar labels

    def likeness(self, vectors: np.ndarray) -> np.ndarray:
        """The cosine and the kernel term of each of (..., axes) unit vectors.

        The latter is lowered by as much as a rival's cosine exceeds the former.
        """
        cosine, kernel = vectors @ self.prototype, _kernel(vectors, self.anchors) @ self.coefficients
        if len(self.rivals):
            kernel -= np.maximum((vectors @ self.rivals.T).max(axis=-1) - np.maximum(cosine, _UNRELATED), 0)
        return np.stack([cosine, kernel], -1)

    def with_rivals(self, vectors: np.ndarray, labels: np.ndarray) -> "Appearance":
        """Given the unit vectors of other labels' boxes."""
        means = normalise((np.unique(labels)[:, None] == labels).astype(np.float32) @ vectors)
        return self._replace(rivals=means[np.argsort(-(means @ self.prototype), kind="stable")[:_RIVALS]])

    def shape_density(self, boxes: np.ndarray) -> np.ndarray:
        """At most 0: a heavy-tailed log density of the sides and aspects of boxes in cells."""
        return -np.log1p((box_shapes(boxes) - self.shape[0]) ** 2 * self.shape[1] / 3).sum(axis=1)


def box_shapes(boxes: np.ndarray) -> np.ndarray:
    """The log side and log aspect of each box."""
    width, height = np.log(np.maximum(boxes[:, 2:] - boxes[:, :2], 0.1)).T
    return np.column_stack([(width + height) / 2, width - height])


def fit_appearance(
    positives: np.ndarray, negatives: np.ndarray, shapes: np.ndarray, tokens: np.ndarray, holds: np.ndarray,
    background: Background,
) -> Appearance:  # fmt: skip
    """Fit on unit vectors of boxes known to be right and wrong, and the right ones' shapes where known.

    `tokens` are the class tokens of images known to hold the label, or not to, as `holds` says.
    """
    prototype = _expand_query(positives, background.region_boxes)
    anchors, coefficients = _fit_residuals(prototype, positives, negatives, background.region_boxes)
    shape = np.zeros((2, 2))
    if count := len(shapes):
        variances = shapes.var(axis=0) + (0.5 if count < 3 else 0.18) / count
        shape = np.array([shapes.mean(axis=0), 1 / variances])
    arrays = prototype, anchors, coefficients, shape, _fit_token_filter(tokens, holds, background)
    return Appearance(*(array.astype(np.float32) for array in arrays))


def _expand_query(positives: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """The examples' mean, helped by the collection's most similar regions.

    Only close ones count, since the sample may hold look-alikes and no object of the label.
    """
    prototype = mean = normalise(positives.mean(axis=0))
    for _ in range(2):
        cosines = regions @ prototype
        images = np.argsort(-cosines.max(axis=1), kind="stable")[:_EXPANSION_IMAGES]
        nearest = regions[images, cosines[images].argmax(axis=1)]
        trust = np.interp(nearest @ mean, _TRUSTED, (0, 2 / _EXPANSION_IMAGES / len(positives) ** 0.5))
        prototype = normalise(positives.sum(axis=0) + trust.astype(np.float32) @ nearest)
    return prototype


def _fit_residuals(
    prototype: np.ndarray, positives: np.ndarray, negatives: np.ndarray, regions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    def hardest(vectors: np.ndarray, count: int) -> np.ndarray:
        """A sample that is densest among those most like the prototype."""
        order = np.argsort(-(vectors @ prototype), kind="stable")[: 8 * count]
        if (spare := len(order) - count) > 0:
            order = order[np.arange(count) + (np.linspace(0, 1, count) ** 3 * spare).astype(int)]
        return vectors[order]

    # A region of the collection may be the label. So it is a noisy negative, and none if it is too like it.
    count, regions = len(positives), regions.reshape(-1, len(prototype))
    left_out = (positives * normalise(positives.sum(axis=0) - positives)).sum(axis=1)
    unlike = regions[regions @ prototype < 0.65 * (np.median(left_out) if count > 2 else 0.5)]
    groups = positives[:: -(-count // 300)], hardest(negatives, 500), hardest(unlike, 150)
    sizes = [len(group) for group in groups]
    anchors = np.vstack(groups).astype(np.float16).astype(np.float32)  # as they are stored
    cosines = anchors @ prototype
    residuals = np.append(RIGHT - cosines[: sizes[0]], np.minimum(_WRONG - cosines[sizes[0] :], 0))
    noise = np.repeat([*_NOISE, 3 + 30 / count**2], sizes)
    return anchors, np.linalg.solve(_kernel(anchors, anchors) + np.diag(noise), residuals)


def _kernel(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.exp((first @ second.T - 1) / _KERNEL_WIDTH)


def _fit_token_filter(tokens: np.ndarray, holds: np.ndarray, background: Background) -> np.ndarray:
    """The mean token of images with the label; given others, a logistic model that is pulled towards it."""
    vectors = background.tokens(tokens)
    direction = normalise(vectors[holds].mean(axis=0))
    if not holds.all():
        weights = np.where(holds, 1, min(1, 5 * holds.sum() / (~holds).sum()))
        direction = normalise(fit_logistic(vectors, holds, weights, 0.1, 6 * direction)[:-1])
    slopes = background.fitted["token_axes"] @ direction
    return np.append(slopes, -background.fitted["token_mean"] @ slopes)
