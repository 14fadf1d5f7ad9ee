"""What the deep search is compared with: plain cosine similarity, and each source of its proposals alone."""

from collections.abc import Sequence

import cv2
import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.scene import Example, Scene
from ctxdask.fewshot.candidates import PROPOSALS, Image
from ctxdask.fewshot.cells import CELL_LAYER, cells_per_pixel, normalise, pool_boxes
from ctxdask.fewshot.exact import exact_proposals
from ctxdask.fewshot.model import PER_IMAGE, Searcher
from ctxdask.fewshot.proposals import MAX_IOU, suppress
from ctxdask.fewshot.score import IMAGE, LOCAL, image_cues
from ctxdask.fewshot.summary import summary_of

SOURCES = "The network", "The exact search", "The exact search, mended", "Both"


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
    """A label's boxes from each of `SOURCES`, all ranked by the same score without its ceiling."""
    model, image = searcher.models[label], Image(scene, searcher.background)
    proposals = model.propose(image, PROPOSALS)
    whole = image_cues(summary_of(scene)[None], model.region_filter, model.appearance.token_filter)
    exact = exact_proposals(image.cosines(model.evidence)[..., 0], model.evidence.prior[1], int(model.exact))
    tables = []
    for boxes in proposals.box, exact, model.exact_boxes(image, proposals):
        cues, mended = model.examine(image, proposals, boxes)
        scores = cues @ model.weights[LOCAL] + whole.ravel() @ model.weights[IMAGE]
        tables.append(Boxes.of(image.in_pixels(mended), label, scores))
    ranked = [each[each.ranking()] for each in (*tables, Boxes.join(tables[::2]))]
    return [each[suppress(each.box, MAX_IOU, PER_IMAGE)] for each in ranked]
