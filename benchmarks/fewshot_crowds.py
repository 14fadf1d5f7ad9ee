"""Generated crowds and mosaics, from which the search's network learns small and touching objects.

A family is a few images that share a background, a look and two to four kinds of object. A kind is made of
objects cut from photos, of figures from `ctxdask.simulate`, or of a shape filled with a piece of a photo.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ctxdask.core.boxes import Boxes, Flag, areas, intersections
from ctxdask.simulate import simulate
from ctxdask.simulate.canvas import Canvas
from ctxdask.simulate.figures import FIGURES, paint_figure

CELL = 14  # pixels
CELLS = 28
WIDTH, HEIGHT = CELLS * CELL, 21 * CELL
FAMILY = 3
_SPRITE = 96
Picture = tuple[np.ndarray, Boxes]


def cut_out(rgb: np.ndarray, box: np.ndarray) -> np.ndarray | None:
    """The object as RGBA, by GrabCut; None where that does not find something that fills the box."""
    scale = _SPRITE / (box[2:] - box[:2]).max()
    width, height = np.rint((box[2:] - box[:2]) * scale).astype(int)
    margin = 8
    x0, y0 = np.maximum(box[:2] - margin / scale, 0).astype(int)
    x1, y1 = (box[2:] + margin / scale).astype(int)
    piece = cv2.resize(rgb[y0:y1, x0:x1], None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    left, top = np.rint((box[:2] - (x0, y0)) * scale).astype(int)
    if min(left, top, piece.shape[1] - left - width, piece.shape[0] - top - height) < 2:
        return None
    mask = np.zeros(piece.shape[:2], np.uint8)
    cv2.setRNGSeed(0)
    cv2.grabCut(piece, mask, (left, top, width, height), None, None, 2, cv2.GC_INIT_WITH_RECT)
    count, parts, stats, _ = cv2.connectedComponentsWithStats(mask & 1)
    if count < 2:
        return None
    largest = 1 + stats[1:, cv2.CC_STAT_AREA].argmax()
    across, down, area = stats[largest, 2:]
    if across < 0.8 * width or down < 0.8 * height or area < 0.25 * width * height:
        return None
    return np.dstack([piece, np.uint8(255) * (parts == largest)])


def mosaic(pictures: Sequence[Picture]) -> Picture:
    """Four photos, shrunk into the quarters of one image."""
    rgb, tables = np.zeros((HEIGHT, WIDTH, 3), np.uint8), []
    size = np.array([WIDTH // 2, HEIGHT // 2])
    for place, (photo, truth) in enumerate(pictures):
        x, y = size * divmod(place, 2)
        scale = (size / photo.shape[1::-1]).max()
        small = cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        left, top = (small.shape[1::-1] - size) // 2
        rgb[y : y + size[1], x : x + size[0]] = small[top : top + size[1], left : left + size[0]]
        whole = truth.box * scale - [left, top] * 2
        seen = np.clip(whole, 0, np.tile(size, 2))
        flag = np.where(areas(seen) < 0.4 * areas(whole), Flag.IGNORED, truth.flag)
        tables.append(Boxes.of(seen + [x, y] * 2, truth.label, flag=flag)[areas(seen) > 0])
    return rgb, Boxes.join(tables)


@dataclass
class _Kind:
    sprites: list[np.ndarray]
    side: float  # pixels
    spread: float  # of the log of the side
    turn: float  # degrees
    count: float
    opacity: float


def family(
    rng: np.random.Generator, photos: Sequence[np.ndarray], cutouts: Sequence[Sequence[np.ndarray]]
) -> list[Picture]:
    """Images whose labels number the family's kinds. `cutouts` has a list for each label of the photos."""
    dense = rng.random() < 0.45
    labels = rng.permutation(len(cutouts))
    kinds = []
    for label in labels[: rng.integers(2, 5)]:
        source = rng.choice(["cutouts", "shape", "figure"], p=[0.52, 0.42, 0.06])
        if source == "cutouts":
            sprites = [
                cutouts[label][n] for n in rng.integers(len(cutouts[label]), size=rng.choice([1, 4, 20]))
            ]
        else:
            sprites = _shapes(rng, photos) if source == "shape" else _figures(rng)
        side = CELL * np.exp(rng.uniform(np.log(1.5), np.log(7.5)))
        cover = rng.uniform(0.3, 0.9) if dense and not kinds else rng.uniform(0.02, 0.15)
        count = float(np.clip(cover * WIDTH * HEIGHT / side**2, 1, 45 if not kinds else 8))
        spread, turn = rng.choice([0.08, 0.2, 0.35, 0.55]), rng.choice([5, 25, 180])
        kinds.append(_Kind(sprites, side, spread, turn, count, rng.choice([1, 1, 1, 0.85, 0.7])))
    style, overlap = rng.integers(5), rng.choice([0.1, 0.3, 0.45, 0.6])
    photo, tint = photos[rng.integers(len(photos))], rng.uniform(20, 235, 3)
    haze, blur = rng.choice([0, 0, 0.25, 0.5]), rng.choice([0.3, 0.3, 0.7, 1.3])
    pictures = []
    for _ in range(FAMILY):
        image = _background(rng, style, photos[rng.integers(len(photos))] if style == 0 else photo, tint)
        truth = _scatter(rng, image, kinds, overlap)
        image = cv2.GaussianBlur(image * np.float32(1 - haze) + np.float32(haze * tint), (0, 0), blur)
        image += rng.standard_normal(image.shape, np.float32) * rng.uniform(0, 3)
        pictures.append((np.clip(image, 0, 255).astype(np.uint8), truth))
    return pictures


def _piece(rng: np.random.Generator, photo: np.ndarray, share: float, size: tuple[int, int]) -> np.ndarray:
    height, width = (max(2, int(side * share)) for side in photo.shape[:2])
    top, left = rng.integers(photo.shape[0] - height + 1), rng.integers(photo.shape[1] - width + 1)
    return cv2.resize(photo[top : top + height, left : left + width], size).astype(np.float32)


def _background(rng: np.random.Generator, style: int, photo: np.ndarray, tint: np.ndarray) -> np.ndarray:
    size = WIDTH, HEIGHT
    if style == 4 and rng.random() < 0.2:
        return cv2.GaussianBlur(simulate(str(rng.integers(10**9)), size=size).rgb, (0, 0), 4).astype("f")
    piece = _piece(rng, photo, rng.uniform(0.3, 0.8) if style < 2 else rng.uniform(0.08, 0.3), size)
    return 0.15 * piece + np.float32(0.85 * tint) if style == 3 else piece


def _shapes(rng: np.random.Generator, photos: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Variations on one outline, shading and texture."""
    y, x = np.mgrid[-1.4 : 1.4 : _SPRITE * 1j, -1.4 : 1.4 : _SPRITE * 1j].astype(np.float32)
    aspect = rng.choice([1, 1, 1.3, 2, 3.2])
    radius, angle = np.hypot(x, y * aspect), np.arctan2(y * aspect, x)
    orders = np.arange(2, 8)
    waves = rng.choice([0.02, 0.08, 0.25]) * rng.normal(size=6) * (rng.random(6) < 0.5)
    phases, corners = rng.uniform(0, 2 * np.pi, 6), rng.random() < 0.15
    photo, colour = photos[rng.integers(len(photos))], rng.uniform(20, 235, 3)
    share, flat = rng.uniform(0.05, 0.4), rng.choice([0, 0.5, 0.85])
    texture = _piece(rng, photo, share, x.shape)
    shading = rng.normal(0, rng.choice([8, 35]), 5)
    sprites = []
    for _ in range(6):
        amounts = waves + rng.normal(0, 0.015, 6)
        outline = np.clip(1 + np.cos(angle[..., None] * orders + phases) @ amounts, 0.25, 1.38)
        depth = (np.maximum(abs(x), abs(y) * aspect) if corners else radius) / outline
        own = 0.7 * texture + 0.3 * _piece(rng, photo, share, x.shape)
        rings = np.interp(depth, [0, 0.3, 0.6, 0.85, 1], shading * rng.uniform(0.5, 1.3))
        pixels = (1 - flat) * own + flat * colour + rings[..., None]
        sprites.append(np.dstack([np.clip(pixels, 0, 255), 255 * (depth < 1)]).astype(np.uint8))
    return sprites


def _figures(rng: np.random.Generator) -> list[np.ndarray]:
    figure = FIGURES[rng.integers(len(FIGURES))]._replace(surfaces=("sky",))  # so it casts no shadow
    size = np.rint(_SPRITE * np.minimum([figure.aspect, 1 / figure.aspect], 1)).astype(int)
    sprites = []
    for _ in range(6):
        canvas = Canvas(*size, rng)
        paint_figure(canvas, figure, np.array([0, 0, *size], float))
        rgb = canvas.finished()
        sprites.append(np.dstack([rgb, np.uint8(255) * (rgb.max(axis=2) > 18)]))
    return sprites


def _posed(rng: np.random.Generator, kind: _Kind) -> np.ndarray:
    """A sprite that is turned, stretched, shrunk and trimmed."""
    sprite = kind.sprites[rng.integers(len(kind.sprites))][:, :: rng.choice([1, -1])]
    reach = int(np.hypot(*sprite.shape[:2]))
    centre = np.array(sprite.shape[1::-1]) / 2
    turn = cv2.getRotationMatrix2D(tuple(centre), rng.uniform(-kind.turn, kind.turn), 1)
    turn[:, 2] += reach / 2 - centre
    sprite = cv2.warpAffine(np.ascontiguousarray(sprite), turn, (reach, reach))
    x, y, width, height = cv2.boundingRect(np.uint8(sprite[..., 3] > 127))
    side = np.clip(kind.side * np.exp(rng.normal(0, kind.spread)), 0.7 * CELL, 0.6 * HEIGHT)
    size = np.array([width, height]) * side / np.sqrt(width * height) * np.exp(rng.normal(0, 0.07, 2))
    size = np.maximum(np.rint(size), 4).astype(int)
    return cv2.resize(sprite[y : y + height, x : x + width], size, interpolation=cv2.INTER_AREA)


def _scatter(rng: np.random.Generator, image: np.ndarray, kinds: list[_Kind], overlap: float) -> Boxes:
    """Paint objects into `image`, some in clumps. Those that are mostly hidden are flagged as ignored."""
    counts = [rng.poisson(kind.count) * (n == 0 or rng.random() < 0.8) for n, kind in enumerate(kinds)]
    boxes, labels, painted = np.empty((0, 4)), [], []
    owner, clumping = np.full((HEIGHT, WIDTH), -1), rng.choice([0, 0.4, 0.8])
    for label in rng.permutation(np.repeat(np.arange(len(kinds)), counts)):
        sprite = _posed(rng, kinds[label]).astype(np.float32)
        size = np.array(sprite.shape[1::-1])
        centres = rng.uniform(0, (WIDTH, HEIGHT), (12, 2))
        if len(boxes) and rng.random() < clumping:
            centres = boxes[rng.integers(len(boxes))].reshape(2, 2).mean(0) + rng.normal(0, size, (12, 2))
        corner = np.rint(centres - size / 2)
        tried = np.clip(np.hstack([corner, corner + size]), 0, (WIDTH, HEIGHT) * 2)
        allowed = overlap * np.minimum(areas(tried)[:, None], areas(boxes))
        free = (intersections(tried, boxes) <= allowed).all(axis=1) & (areas(tried) > 0.4 * size.prod())
        if not free.any():
            continue
        x0, y0, x1, y1 = tried[free.argmax()].astype(int)
        left, top = corner[free.argmax()].astype(int)
        seen = sprite[y0 - top : y1 - top, x0 - left : x1 - left]
        solid = seen[..., 3] > 127
        if solid.sum() < 8:
            continue
        alpha = seen[..., 3:] / 255 * kinds[label].opacity
        colours = seen[..., :3] * rng.uniform(0.88, 1.12) + rng.normal(0, 4, 3)
        image[y0:y1, x0:x1] += alpha * (colours - image[y0:y1, x0:x1])
        owner[y0:y1, x0:x1][solid] = len(boxes)
        x, y, width, height = cv2.boundingRect(np.uint8(solid))
        boxes = np.vstack([boxes, (x0 + x, y0 + y, x0 + x + width, y0 + y + height)])
        labels.append(label)
        painted.append(solid.sum())
    visible = np.bincount(owner[owner >= 0], minlength=len(boxes))
    return Boxes.of(boxes, labels, flag=np.where(visible < 0.35 * np.array(painted), Flag.IGNORED, 0))
