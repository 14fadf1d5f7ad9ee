"""One label's score: a sum of cues from the box, its ring and the whole image, under the image's ceiling."""

from typing import NamedTuple

import numpy as np

from ctxdask.fewshot.appearance import Appearance, box_shapes
from ctxdask.fewshot.background import Background
from ctxdask.fewshot.candidates import QUALITIES, Image, Proposals, describe_boxes
from ctxdask.fewshot.cells import pool_rings
from ctxdask.fewshot.edges import edge_features, grow, pull, shift
from ctxdask.fewshot.evidence import Evidence
from ctxdask.fewshot.exact import exact_proposals
from ctxdask.fewshot.proposals import vote
from ctxdask.fewshot.summary import CHANNELS, apply_filters, resized

CUES = "cosine", "kernel", "shape", *QUALITIES, "ring", "region", "token"
BOX, RING, IMAGE, LOCAL = slice(-3), slice(-3, -2), slice(-2, None), slice(-2)
DEFAULT_WEIGHTS = np.array([1, 1, 0.02, 0.13, 0.13, 0.025, 0.02, -0.15, -0.1, -0.3, 0, 0.15])
_SLOPES = 0.05, 0.5  # of the ceiling against the cue "region", below and above its knee


class LabelModel(NamedTuple):
    """All that is learned of one label."""

    evidence: Evidence
    appearance: Appearance
    growth: np.ndarray  # (2,), from `fit_growth`
    shifts: np.ndarray  # from `fit_shifts`
    doubt: np.ndarray  # (): a factor on the network's expected errors in `pull`; 0 turns that off
    theta: np.ndarray  # ()
    weights: np.ndarray  # (len(CUES),)
    region_filter: np.ndarray  # (CHANNELS + 1,): on a summary's regions, then the intercept
    ceiling: np.ndarray  # (2,): a high value of the cue "region", and the most for box and ring there
    exact: np.ndarray = np.array(0)  # (): the most boxes that the exact search adds to the network's

    def propose(self, image: Image, count: int) -> Proposals:
        """The network's boxes, drawn as loosely as the label's are."""
        return image.propose(self.evidence, count).grown(self.growth, image.shape)

    def exact_boxes(self, image: Image, proposals: Proposals) -> np.ndarray:
        """The exact search's boxes, each moved to the mean of the network's boxes near it."""
        if not self.exact:
            return proposals.box[:0]
        boxes = exact_proposals(image.cosines(self.evidence)[..., 0], self.evidence.prior[1], int(self.exact))
        return vote(boxes, proposals.voters)

    def examine(self, image: Image, proposals: Proposals, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For float32 boxes in cells: the cues of the box and the ring, and the boxes with mended edges."""
        vectors, qualities = describe_boxes(image.stored, boxes, image.background), proposals.qualities(boxes)
        ring = pool_rings(image.cosines(self.evidence), boxes, float(self.theta))
        cues = np.hstack([box_cues(self.appearance, vectors, boxes, qualities), ring])
        features = edge_features(boxes, vectors, qualities, image.shape)
        if self.doubt:
            usual, precision = self.appearance.shape
            errors = self.doubt * np.exp(-qualities[:, QUALITIES.index("precision")]) / 10
            boxes = grow(boxes, pull(usual - box_shapes(boxes), precision, errors), image.shape)
        return cues, shift(boxes, features, self.shifts, image.shape)

    def ceilings(self, image_cues: np.ndarray) -> np.ndarray:
        """What no box may exceed, for (images, 2) cues.

        It rises more slowly than the best box's cosine does. So it is tight for the likeliest images, which
        leaves few to open, and loose for the rest, whose small objects the summary may have missed.
        """
        region, token = image_cues.T
        return self.local_ceilings(region) + self.weights[-2] * region + self.weights[-1] * token

    def local_ceilings(self, region: np.ndarray) -> np.ndarray:
        """The most for box and ring, by the cue "region"."""
        rise = region - self.ceiling[0]
        return self.ceiling[1] + rise * np.where(rise < 0, *_SLOPES)


def box_cues(
    appearance: Appearance, vectors: np.ndarray, boxes: np.ndarray, qualities: np.ndarray
) -> np.ndarray:
    """The cues in `BOX`."""
    return np.column_stack([appearance.likeness(vectors), appearance.shape_density(boxes), qualities])


def region_filter(prototype: np.ndarray, background: Background) -> np.ndarray:
    """The cosine to a prototype, as nearly as a linear function of a summary's region gives it."""
    slopes = background.boxes.axes @ prototype / background.region_length
    return np.append(resized(slopes, CHANNELS), -background.boxes.mean @ slopes)


def image_cues(summaries: np.ndarray, region_filters: np.ndarray, token_filters: np.ndarray) -> np.ndarray:
    """(images, labels, 2): the cues in `IMAGE`, given one label's filters or a stack of them."""
    region_filters, token_filters = np.atleast_2d(region_filters, token_filters)
    region, token = apply_filters(summaries, region_filters[:, :-1], token_filters[:, :-1])
    return np.stack([region + region_filters[:, -1], token + token_filters[:, -1]], axis=2)


def image_part(best: np.ndarray, context: np.ndarray, ceiling: np.ndarray) -> np.ndarray:
    """The whole image's part: its cues' sum, or less if that would lift its best box over the ceiling."""
    return np.minimum(context, ceiling - best)
