"""What a label's boxes, and the images that hold them, look like."""

from typing import NamedTuple

import numpy as np

from ctxdask.fewshot.background import Background
from ctxdask.fewshot.cells import normalise
from ctxdask.fewshot.linear import fit_logistic

H = dict(
    qk=8,
    qa=2,
    q0=0.2,
    q1=0.2,
    tau=0.4,
    pos=0.9,
    neg=0.1,
    lp=0.6,
    ln=0.5,
    lu=3,
    cut=0.75,
    tl=1.0,
    nu=150,
    npos=300,
    nneg=500,
)
_SHAPE_SPREAD = np.array([0.5, 0.5])  # expected, of the log side and the log aspect


class Appearance(NamedTuple):
    """A box's likeness to the label is its cosine to a prototype, plus a kernel ridge regression of the rest."""

    prototype: np.ndarray  # (axes,)
    anchors: np.ndarray  # (n, axes): boxes of the label, and others that resemble them
    coefficients: np.ndarray  # (n,)
    shape: np.ndarray  # (2, 2): the mean, then the precision, of a box's log side and log aspect
    token_filter: np.ndarray  # (TOKEN + 1,): on class tokens, then the intercept

    def cues(self, vectors: np.ndarray, shapes: np.ndarray) -> np.ndarray:
        """For `describe_boxes` and `box_shapes`: the cosine, the kernel term, and a log density of the shape."""
        density = -np.log1p((shapes - self.shape[0]) ** 2 * self.shape[1] / 3).sum(axis=1)
        return np.column_stack(
            [vectors @ self.prototype, _kernel(vectors, self.anchors) @ self.coefficients, density]
        )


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
    prototype = _expanded(positives, background.region_boxes)
    anchors, coefficients = _fit_residuals(prototype, positives, negatives, background)
    shape = np.zeros((2, 2))
    if count := len(shapes):
        variances = (shapes.var(axis=0) * count + 2 * _SHAPE_SPREAD**2) / (count + 1) * (1 + 1 / count)
        shape = np.array([shapes.mean(axis=0), 1 / variances])
    token_filter = _fit_token_filter(tokens, holds, background)
    return Appearance(
        *(a.astype(np.float32) for a in (prototype, anchors, coefficients, shape, token_filter))
    )


def _expanded(positives: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """The examples' mean, helped by the collection's most similar regions as far as they are similar."""
    prototype = normalise(positives.mean(axis=0))
    for _ in range(2):
        cosines = regions @ prototype
        images = np.argsort(-cosines.max(axis=1), kind="stable")[: H["qk"]]
        nearest = regions[images, cosines[images].argmax(axis=1)]
        trust = np.clip((nearest @ normalise(positives.mean(axis=0)) - H["q0"]) / H["q1"], 0, 1)
        prototype = normalise(
            positives.sum(axis=0) + H["qa"] / len(positives) ** 0.5 * trust @ nearest / H["qk"]
        )
    return prototype


def _fit_residuals(
    prototype: np.ndarray, positives: np.ndarray, negatives: np.ndarray, background: Background
) -> tuple[np.ndarray, np.ndarray]:
    def hardest(vectors: np.ndarray, count: int) -> np.ndarray:
        """Denser towards the most similar."""
        order = np.argsort(-(vectors @ prototype), kind="stable")[: 8 * count]
        if len(order) > count:
            order = order[
                np.arange(count) + (np.linspace(0, 1, count) ** 3 * (len(order) - count)).astype(int)
            ]
        return vectors[order]

    # A region of the collection may be the label, so it is a doubtful negative, and none if it is too like it.
    regions = background.region_boxes.reshape(-1, len(prototype))
    others = normalise(positives.sum(axis=0) - positives)
    level = np.median((positives * others).sum(axis=1)) if len(positives) > 2 else 0.5
    groups = (
        (positives[:: -(-len(positives) // H["npos"])], H["pos"], H["lp"]),
        (hardest(negatives, H["nneg"]), H["neg"], H["ln"]),
        (
            hardest(regions[regions @ prototype < H["cut"] * level], H["nu"]),
            H["neg"],
            H["lu"] * (1 + 10 / len(positives) ** 2),
        ),
    )
    anchors = np.vstack([vectors for vectors, _, _ in groups]).astype(np.float16).astype(np.float32)
    targets, noise = np.repeat([group[1:] for group in groups], [len(group[0]) for group in groups], axis=0).T
    cosines = anchors @ prototype
    residuals = np.where(targets > 0.5, targets - cosines, np.minimum(targets - cosines, 0))
    return anchors, np.linalg.solve(_kernel(anchors, anchors) + np.diag(noise), residuals)


def _kernel(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.exp((first @ second.T - 1) / np.float32(H["tau"]))


def _fit_token_filter(tokens: np.ndarray, holds: np.ndarray, background: Background) -> np.ndarray:
    """The mean token of images with the label; given others, a logistic model that is pulled towards it."""
    vectors = background.tokens(tokens)
    direction = normalise(vectors[holds].mean(axis=0))
    if not holds.all():
        weights = np.where(holds, 1, min(1, 5 * holds.sum() / (~holds).sum()))
        direction = normalise(fit_logistic(vectors, holds, weights, 0.1 * H["tl"], 6 * direction)[:-1])
    slopes = background.fitted["token_axes"] @ direction
    return np.append(slopes, -background.fitted["token_mean"] @ slopes)
