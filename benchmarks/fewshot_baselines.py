"""What the deep search is compared with: plain cosine similarity, and the exact box-and-ring search."""

from collections.abc import Sequence

import cv2
import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.scene import Example, Scene
from ctxdask.fewshot.candidates import Image
from ctxdask.fewshot.cells import CELL_LAYER, cells_per_pixel, normalise, pool_boxes
from ctxdask.fewshot.model import PER_IMAGE, Searcher
from ctxdask.fewshot.proposals import MAX_IOU, suppress
from ctxdask.localize.sweep import Limits, Sweep

SOURCES = "The network", "The exact search", "The exact search, mended", "Both", "The network twice"


def cosine_search(queries: Sequence[Sequence[Example]], scenes: Sequence[Scene]) -> Boxes:
    """Boxes of the examples' usual size, where cells are most like theirs. Labels number the queries."""
    prototypes, sizes = [], []
    for examples in queries:
        boxes = [example.truth.box * cells_per_pixel(example.scene) for example in examples]
        grids = [normalise(example.scene.layers[CELL_LAYER].astype(np.float32)) for example in examples]
        prototypes.append(normalise(np.vstack(list(map(pool_boxes, grids, boxes))).mean(axis=0)))
        sizes.append(np.median(np.vstack([box[:, 2:] - box[:, :2] for box in boxes]), axis=0))
    tables = []
    for position, scene in enumerate(scenes):
        cells = normalise(scene.layers[CELL_LAYER].astype(np.float32))
        maps = (np.array(prototypes) @ cells.reshape(-1, cells.shape[2]).T).reshape(-1, *cells.shape[:2])
        for query, (cosines, size) in enumerate(zip(maps, sizes, strict=True)):
            window = 2 * np.round(size / 4).astype(int) + 1
            means = cv2.blur(cosines, window.tolist())
            peaks = np.argwhere(means == cv2.dilate(means, np.ones(np.maximum(window[::-1], 3), np.uint8)))
            peaks = peaks[np.argsort(-means[tuple(peaks.T)])[:PER_IMAGE]]
            centres = peaks[:, ::-1] + 0.5
            box = np.clip(np.hstack([centres - size / 2, centres + size / 2]), 0, cells.shape[1::-1] * 2)
            tables.append(Boxes.of(box / cells_per_pixel(scene), query, means[tuple(peaks.T)], position))
    return Boxes.join(tables)


def by_source(searcher: Searcher, scene: Scene, label: int) -> list[Boxes]:
    """A label's boxes from each of `SOURCES`, all ranked by the same score.

    The exact search runs on the cells' cosines to the examples less a threshold, with a ring that counts
    against a box where it is above that. It gives its ten best boxes at each of two thresholds. The last
    source is the control for "Both": it adds the network's own best 20 boxes, mended in the same way.
    """
    evidence, image = searcher.models[label].evidence, Image(scene, searcher.background)
    cosines, boxes = image.cosines(evidence)[..., 0], []
    for share in (0.3, 0.6):
        weights = cosines - share * evidence.prior[1]
        sweep = Sweep(weights, -0.5 * np.maximum(weights, 0), 0.2, Limits(max_iou=0.2))
        boxes += [box for _, box in sweep.best(10)]

    def examined(given: np.ndarray) -> tuple[Boxes, Boxes]:
        (opinion,) = searcher.opinions(scene, given, [label])
        return opinion.given.boxes, next(searcher.opinions(scene, opinion.mended, [label])).given.boxes

    found, (exact, mended) = searcher.detect(scene, [label]), examined(np.array(boxes) / image.scale)
    tables = (
        found,
        exact,
        mended,
        Boxes.join([found, mended]),
        Boxes.join([found, examined(found.box[:20])[1]]),
    )
    ranked = [each[each.ranking()] for each in tables]
    return [each[suppress(each.box, MAX_IOU, PER_IMAGE)] for each in ranked]
