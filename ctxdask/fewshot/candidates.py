"""An image's candidate boxes for a label, with all that their scores are made from."""

from typing import NamedTuple

import numpy as np

from ctxdask.core.boxes import areas, intersections
from ctxdask.core.scene import Scene
from ctxdask.fewshot.background import Background
from ctxdask.fewshot.cells import CELL_LAYER, cells_per_pixel, normalise, pool_boxes
from ctxdask.fewshot.channels import image_channels, label_channels
from ctxdask.fewshot.edges import grow
from ctxdask.fewshot.evidence import Evidence
from ctxdask.fewshot.network import CellBoxes, predict
from ctxdask.fewshot.proposals import iou_table, propose

PROPOSALS = 100
QUALITIES = "match", "fit", "support", "precision", "inside", "around"


class Proposals(NamedTuple):
    """The network's boxes in cells, best first, and the cells that voted for them."""

    box: np.ndarray
    voters: CellBoxes

    def grown(self, growth: np.ndarray, shape: tuple[int, int]) -> "Proposals":
        """With widths and heights multiplied by ``exp(growth)``, within the grid."""
        box, voted = (grow(boxes, growth, shape) for boxes in (self.box, self.voters.box))
        return Proposals(box, self.voters._replace(box=voted))

    def qualities(self, boxes: np.ndarray) -> np.ndarray:
        """What the network thinks of any (n, 4) boxes, as the columns `QUALITIES`.

        They are the logs of the best match and fit among cells with much the same box, of how many such cells
        there are, and of their precision; and how far the box lies inside, or around, a better proposal.
        """
        voters, count = self.voters, len(boxes)
        agreement = np.clip(iou_table(np.vstack([boxes, self.box]), voters.box) * 2.2 - 0.8, 0, 1)
        match = (agreement * voters.match).max(axis=1)
        votes = agreement[:count] ** 2 * voters.fit
        support = votes.sum(axis=1)
        error = (votes @ voters.error.mean(axis=1) + 0.003) / (support + 0.01)
        fit = (agreement[:count] * voters.fit).max(axis=1)
        shared = intersections(boxes, self.box) * (match[count:] > 1.02 * match[:count, None])
        return np.column_stack([
            np.log(match[:count] + 0.003), np.log(fit + 0.003), np.log(support + 0.03), -np.log(10 * error),
            (shared.max(axis=1, initial=0) / (areas(boxes) + 1e-6)) ** 2,
            (shared / (areas(self.box) + 1e-6)).max(axis=1, initial=0) ** 2,
        ])  # fmt: skip


class Image:
    """A scene, with the work that its labels share done once."""

    def __init__(self, scene: Scene, background: Background) -> None:
        self.scene, self.background = scene, background
        self.stored = scene.layers[CELL_LAYER].astype(np.float32)
        self.shape = self.stored.shape[0], self.stored.shape[1]
        self.scale = cells_per_pixel(scene)
        self.cells = background.cells.unit(self.stored)
        generic = self.stored.reshape(-1, self.stored.shape[2]) @ background.fitted["generic"]
        self._inputs = generic.reshape(*self.shape, -1), self.cells, *image_channels(self.cells)

    def in_pixels(self, boxes: np.ndarray) -> np.ndarray:
        """Boxes in cells, to a hundredth of a pixel."""
        return np.minimum((boxes / self.scale).round(2), (self.scene.width, self.scene.height) * 2)

    def cosines(self, evidence: Evidence) -> np.ndarray:
        """(rows, columns, 1): each cell's cosine to the examples' mean cell."""
        return self.cells @ evidence.filters[:-1, :1]

    def propose(self, evidence: Evidence, count: int = PROPOSALS) -> Proposals:
        """Run the network for one label."""
        cells = predict(label_channels(self.cells, evidence), *self._inputs)
        return Proposals(*propose(cells, self.shape, count))


def describe_boxes(stored: np.ndarray, boxes: np.ndarray, background: Background) -> np.ndarray:
    """Boxes in cells, on the grid, as unit vectors in the boxes' space."""
    return normalise(background.boxes.project(pool_boxes(stored.astype(np.float32, copy=False), boxes)))
