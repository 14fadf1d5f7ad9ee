"""One simulated image, with its objects and the boxes of a detector that ignores context."""

from dataclasses import dataclass

import numpy as np

from ctxdask.core.boxes import Boxes, areas, intersections
from ctxdask.core.errors import InputError
from ctxdask.core.random import keyed_rng
from ctxdask.simulate.canvas import Canvas
from ctxdask.simulate.figures import FIGURES, Figure, paint_figure
from ctxdask.simulate.scenery import Band, paint_scenery

LABELS = tuple(sorted({figure.label for figure in FIGURES}))
_COUNTS = {True: (0.15, 0.4, 0.3, 0.15), False: (0.5, 0.42, 0.08)}  # chances of 0, 1, ... objects and decoys
_NEAREST_TO_HORIZON = 0.33  # of the way from the horizon to the bottom; farther objects would be tiny
_MOST_HIDDEN = 0.05  # of the smaller of two figures
_ATTEMPTS = 6


@dataclass(frozen=True)
class SimulatedImage:
    """An image with its boxes, whose labels are positions in `LABELS`."""

    rgb: np.ndarray  # uint8 (height, width, 3)
    truth: Boxes
    detections: Boxes  # best first, with scores from 0 to 1


def simulate(name: str, seed: int = 0, size: tuple[int, int] = (320, 240)) -> SimulatedImage:
    """The scene that belongs to `name` and `seed`, at a (width, height).

    Boats float on water, cars stand on roads and people on other ground, at sizes that follow perspective.
    The detector scores look-alikes elsewhere, such as tents, airships and buoys, almost as highly.
    """
    if min(size) < 1:
        raise InputError(f"size must be a positive (width, height), not {size}")
    canvas = Canvas(*size, keyed_rng(seed, "simulate", name))
    figures, boxes = _arrange(canvas, paint_scenery(canvas))
    for row in np.argsort(boxes[:, 3], kind="stable"):
        paint_figure(canvas, figures[row], boxes[row])
    placed = Boxes.of(boxes, [LABELS.index(figure.label) for figure in figures])
    real = np.array([figure.real for figure in figures], bool)
    detections = _detect(placed, real, size, canvas.rng)
    return SimulatedImage(canvas.finished(), placed[real], detections)


def _arrange(canvas: Canvas, bands: list[Band]) -> tuple[list[Figure], np.ndarray]:
    """Figures for these bands, and boxes for them that lie in the image and barely touch."""
    figures, boxes = [], np.empty((0, 4))
    horizon = bands[0].bottom
    farthest = horizon + _NEAREST_TO_HORIZON * (canvas.height - horizon)
    for figure in FIGURES:
        homes = [b for b in bands if b.surface in figure.surfaces and (b.top == 0 or b.bottom > farthest)]
        chances = _COUNTS[figure.real]
        for _ in range(canvas.rng.choice(len(chances), p=chances) if homes else 0):
            for _ in range(_ATTEMPTS):
                box = _random_box(canvas, figure, homes[canvas.rng.integers(len(homes))], horizon, farthest)
                inside = box.min() >= 0 and box[2] <= canvas.width and box[3] <= canvas.height
                allowed = _MOST_HIDDEN * np.minimum(areas(boxes), areas(box[None]))
                if (
                    inside
                    and (box[2:] > box[:2]).all()
                    and (intersections(box[None], boxes) <= allowed).all()
                ):
                    figures.append(figure)
                    boxes = np.vstack([boxes, box])
                    break
    return figures, boxes


def _random_box(canvas: Canvas, figure: Figure, band: Band, horizon: float, farthest: float) -> np.ndarray:
    along, down, stature = canvas.rng.uniform((0, 0.2, 0.9), (1, 0.92, 1.1))
    if band.surface == "sky":
        height = figure.height * stature * 0.45 * canvas.height
        foot = height + down * 0.6 * (horizon - height)
    else:
        top = max(band.top, farthest)
        foot = top + down * (band.bottom - top)
        height = figure.height * stature * (foot - horizon)
    width = height * figure.aspect
    left = along * (canvas.width - width)
    return np.round([left, foot - height, left + width, foot])


def _detect(placed: Boxes, real: np.ndarray, size: tuple[int, int], rng: np.random.Generator) -> Boxes:
    """Jittered boxes on nearly every figure, real or not, and a few weak ones anywhere."""
    sides = np.tile(placed.box[:, 2:] - placed.box[:, :2], 2)
    jittered = placed.box + rng.normal(0, 0.035, sides.shape) * sides
    seen = Boxes.of(jittered, placed.label, rng.normal(np.where(real, 1.0, 0.55), 1.0))
    labels = rng.integers(len(LABELS), size=rng.integers(1, 5))
    aspects = np.array([next(f.aspect for f in FIGURES if f.label == LABELS[label]) for label in labels])
    centres = rng.uniform(0.1, 0.9, (len(labels), 2)) * size
    halves = rng.uniform(0.05, 0.12, (len(labels), 1)) * size[1] * aspects[:, None] ** (0.5, -0.5)
    stray = Boxes.of(
        np.hstack([centres - halves, centres + halves]), labels, rng.normal(-2, 0.8, len(labels))
    )
    found = Boxes.join([seen[rng.random(len(seen)) < 0.98], stray])
    corners = np.clip(found.box, 0, size * 2).round(2)
    found = Boxes.of(corners, found.label, (1 / (1 + np.exp(-found.score))).round(5))
    found = found[areas(found.box) > 0]
    return found[found.ranking()]
