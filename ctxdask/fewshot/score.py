"""One label's score: a sum of cues from the box, its ring and the whole image, under the image's ceiling."""

from typing import NamedTuple

import numpy as np

from ctxdask.fewshot.appearance import Appearance, box_shapes
from ctxdask.fewshot.background import Background
from ctxdask.fewshot.candidates import QUALITIES, Image, Proposals, describe_boxes
from ctxdask.fewshot.cells import pool_rings
from ctxdask.fewshot.evidence import Evidence
from ctxdask.fewshot.summary import CHANNELS, apply_filters, resized

CUES = "cosine", "kernel", "shape", *QUALITIES, "ring", "region", "token"
BOX, RING, IMAGE = slice(0, -3), slice(-3, -2), slice(-2, None)
DEFAULT_WEIGHTS = np.array([1, 1, 0.02, 0.1, 0.1, 0.03, 0, -0.05, -0.05, -0.3, 0, 0.15])
S = dict(lo=0.4, hi=0.6)


class LabelModel(NamedTuple):
    """All that is learned of one label."""

    evidence: Evidence
    appearance: Appearance
    growth: np.ndarray  # (2,): the logs of how much wider and taller its boxes are drawn than the network's
    theta: np.ndarray  # ()
    weights: np.ndarray  # (len(CUES),)
    region_filter: np.ndarray  # (CHANNELS + 1,): on a summary's regions, then the intercept
    ceiling: np.ndarray  # (2,): a high value of the cue "region", and the ceiling there less the image's cues

    def propose(self, image: Image, count: int) -> Proposals:
        """The network's boxes, drawn as the label's are."""
        return image.propose(self.evidence, count).grown(self.growth, image.shape)

    def local_cues(self, image: Image, proposals: Proposals, boxes: np.ndarray) -> np.ndarray:
        """The cues of the box and the ring, for float32 boxes in cells."""
        own = self.appearance.cues(describe_boxes(image.stored, boxes, image.background), box_shapes(boxes))
        ring = pool_rings(cosine_map(image, self.evidence), boxes, float(self.theta))
        return np.hstack([own, proposals.qualities(boxes), ring])

    def ceilings(self, image_cues: np.ndarray) -> np.ndarray:
        """What no box may exceed. It rises more slowly than the best box's cosine does, so it is tight for
        the likeliest images, which are then few to open, and loose for the rest, whose small objects the
        summary may have missed."""
        region, token = image_cues.T
        rise = region - self.ceiling[0]
        rise *= np.where(rise > 0, S["hi"], S["lo"])
        return self.ceiling[1] + rise + self.weights[-2] * region + self.weights[-1] * token


def cosine_map(image: Image, evidence: Evidence) -> np.ndarray:
    """(rows, columns, 1): each cell's cosine to the examples' mean cell."""
    return (image.cells.reshape(-1, image.cells.shape[2]) @ evidence.filters[:-1, 0]).reshape(*image.shape, 1)


def region_filter(appearance: Appearance, background: Background) -> np.ndarray:
    """The prototype, as a linear function of a summary's regions."""
    slopes = background.boxes.axes @ appearance.prototype / background.region_length
    return np.append(resized(slopes, CHANNELS), -background.boxes.mean @ slopes)


def image_cues(summaries: np.ndarray, region_filters: np.ndarray, token_filters: np.ndarray) -> np.ndarray:
    """(images, labels, 2): about the cosine of the likeliest region, and that of the class token."""
    region, token = apply_filters(summaries, region_filters[:, :-1], token_filters[:, :-1])
    return np.stack([region + region_filters[:, -1], token + token_filters[:, -1]], axis=2)


def image_part(local: np.ndarray, context: np.ndarray, ceiling: np.ndarray) -> np.ndarray:
    """The whole image's part of the score: its cues' sum, or less if that would lift `local` over the ceiling."""
    return np.minimum(context, ceiling - local)
