"""The network's boxes on the training images, judged by the truth: the search's own mistakes to learn from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ctxdask.core.boxes import Boxes, Flag, areas, intersections, pairwise_iou
from ctxdask.core.scene import Example
from ctxdask.fewshot.appearance import box_shapes
from ctxdask.fewshot.background import Background
from ctxdask.fewshot.candidates import Image, Proposals, describe_boxes
from ctxdask.fewshot.cells import CELL_LAYER, pool_rings
from ctxdask.fewshot.evidence import Evidence, shows_size
from ctxdask.fewshot.score import cosine_map

G = dict(k=1.0, d=0.1, p=0.5)
_PROPOSALS = 60


class Trial(NamedTuple):
    """One image's proposals for a label, and its truth for that label; all in cells."""

    example: Example
    truth: Boxes
    proposals: Proposals
    cosines: np.ndarray


class Judged(NamedTuple):
    """The proposals of several trials."""

    trial: np.ndarray
    box: np.ndarray
    vectors: np.ndarray
    shapes: np.ndarray
    qualities: np.ndarray
    rings: np.ndarray  # (n, thetas)
    iou: np.ndarray  # with the nearest object; NaN where the truth does not say whether the box is wrong
    nearest: np.ndarray  # that object's row in its trial's truth


def run_trial(example: Example, label: int, evidence: Evidence, background: Background) -> Trial:
    """Propose boxes for one label in one training image."""
    image, truth = Image(example.scene, background), example.truth
    own = truth[(truth.label == label) & (truth.flag != Flag.REJECTED)]
    proposals = image.propose(evidence, _PROPOSALS)
    return Trial(
        example, Boxes.of(own.box * image.scale, flag=own.flag), proposals, cosine_map(image, evidence)
    )


def fit_growth(trials: Sequence[Trial]) -> np.ndarray:
    """The logs of how much wider and taller than the network's boxes this label's are: people draw them loosely
    or tightly. It is shrunk towards 0, and a box whose two sides disagree counts for little."""
    ratios, weights = [np.empty((0, 2))], [np.empty(0)]
    for _, truth, proposals, cosines in trials:
        own = truth.box[(truth.flag == Flag.COUNTED) & shows_size(truth.box, cosines.shape)]
        if len(own) and len(proposals.box):
            fits = np.exp(proposals.qualities(proposals.box)[:, 1])
            overlaps = pairwise_iou(own, proposals.box)
            best = (overlaps * fits**0.3).argmax(axis=1)
            near = overlaps[np.arange(len(own)), best] > 0.3
            own, found = own[near], proposals.box[best[near]]
            ratios.append(np.log((own[:, 2:] - own[:, :2]) / (found[:, 2:] - found[:, :2])))
            weights.append(fits[best[near]] ** G["p"] * np.exp(-(np.diff(ratios[-1])[:, 0] ** 2) / G["d"]))
    ratio, weight = np.vstack(ratios), np.concatenate(weights)
    common = weight @ ratio.mean(axis=1) / (weight.sum() + G["k"])
    return common + weight @ (ratio - ratio.mean(axis=1, keepdims=True)) / (weight.sum() + 8)


def judge(
    trials: Sequence[Trial], growth: np.ndarray, thetas: Sequence[float], background: Background
) -> Judged:
    """Describe every proposal, and say how well it fits the truth."""
    rows = []
    for number, (example, truth, proposals, cosines) in enumerate(trials):
        proposals = proposals.grown(growth, cosines.shape[:2])
        box, counted = proposals.box, truth.flag == Flag.COUNTED
        overlaps = np.column_stack([pairwise_iou(box, truth.box) * counted, np.zeros(len(box))])
        iou = overlaps.max(axis=1)
        ignored = intersections(box, truth.box[~counted]).max(axis=1, initial=0) > 0.4 * areas(box)
        unknown = (iou < 0.5) & (ignored | (not example.complete))
        rows.append((
            np.full(len(box), number), box, describe_boxes(example.scene.layers[CELL_LAYER], box, background),
            box_shapes(box), proposals.qualities(box), np.hstack([pool_rings(cosines, box, t) for t in thetas]),
            np.where(unknown, np.nan, iou), overlaps.argmax(axis=1),
        ))  # fmt: skip
    return Judged(*map(np.concatenate, zip(*rows, strict=True)))
