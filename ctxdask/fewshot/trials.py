"""The network's boxes on training images, judged by the truth: the search's own mistakes, to learn from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ctxdask.core.boxes import Boxes, Flag, areas, intersections, pairwise_iou
from ctxdask.core.scene import Example
from ctxdask.fewshot.background import Background
from ctxdask.fewshot.candidates import Image, Proposals, describe_boxes
from ctxdask.fewshot.cells import CELL_LAYER, pool_rings
from ctxdask.fewshot.edges import edge_features
from ctxdask.fewshot.evidence import Evidence, shows_size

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
    qualities: np.ndarray
    rings: np.ndarray  # (n, thetas)
    edge_features: np.ndarray
    nearest: np.ndarray  # the box of the object with the highest IoU
    iou: np.ndarray  # NaN where the truth does not say whether the box is wrong


def run_trial(example: Example, label: int, evidence: Evidence, background: Background) -> Trial:
    """Propose boxes for one label in one training image."""
    image, truth = Image(example.scene, background), example.truth
    own = truth[(truth.label == label) & (truth.flag != Flag.REJECTED)]
    own = Boxes.of(own.box * image.scale, flag=own.flag)
    return Trial(example, own, image.propose(evidence, _PROPOSALS), image.cosines(evidence))


def matched_pairs(trials: Sequence[Trial]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each object that the network found: its box, the true one, and a weight that rises with its fit."""
    pairs = [(np.empty((0, 4)), np.empty((0, 4)), np.empty(0))]
    for _, truth, proposals, cosines in trials:
        own = truth.box[(truth.flag == Flag.COUNTED) & shows_size(truth.box, cosines.shape)]
        if len(own) and len(proposals.box):
            fits = np.exp(proposals.qualities(proposals.box)[:, 1])
            overlaps = pairwise_iou(own, proposals.box)
            best = (overlaps * fits**0.3).argmax(axis=1)
            near = overlaps[np.arange(len(own)), best] > 0.3
            pairs.append((proposals.box[best[near]], own[near], np.sqrt(fits[best[near]])))
    found, true, weights = map(np.concatenate, zip(*pairs, strict=True))
    return found, true, weights


def judge(
    trials: Sequence[Trial], growth: np.ndarray, thetas: Sequence[float], background: Background
) -> Judged:
    """Describe every proposal, and say how well it fits the truth."""
    rows = []
    for number, (example, truth, proposals, cosines) in enumerate(trials):
        shape = cosines.shape[:2]
        proposals = proposals.grown(growth, shape)
        box, counted = proposals.box, truth.flag == Flag.COUNTED
        objects = np.vstack([truth.box[counted], np.zeros(4)])
        overlaps = pairwise_iou(box, objects)
        iou = overlaps.max(axis=1)
        ignored = intersections(box, truth.box[~counted]).max(axis=1, initial=0) > 0.4 * areas(box)
        iou[(iou < 0.5) & (ignored | (not example.complete))] = np.nan
        vectors = describe_boxes(example.scene.layers[CELL_LAYER], box, background)
        qualities = proposals.qualities(box)
        rings = np.hstack([pool_rings(cosines, box, theta) for theta in thetas])
        features = edge_features(box, vectors, qualities, shape).astype(np.float32)
        nearest = objects[overlaps.argmax(axis=1)]
        rows.append((np.full(len(box), number), box, vectors, qualities, rings, features, nearest, iou))
    return Judged(*map(np.concatenate, zip(*rows, strict=True)))
