"""The things in a scene: the three labels' objects, and the decoys that a detector takes for them."""

from typing import NamedTuple

import numpy as np

from ctxdask.simulate.canvas import Canvas, Colour, blend

_PAINTS = [(206, 52, 48), (240, 186, 44), (36, 96, 190), (232, 112, 36), (28, 150, 130), (150, 70, 160)]
_SKINS = [(240, 200, 168), (206, 152, 112), (140, 96, 68)]
_DARKS = [(40, 44, 62), (58, 44, 38), (36, 56, 96)]
_FIXED = {"white": (248, 246, 238), "black": (26, 26, 30), "glass": (178, 214, 232), "steel": (186, 190, 196)}


class Figure(NamedTuple):
    """A drawing that fills its box.

    A part is a colour's name and then percentages of the box: four for an ellipse's centre and radii, or
    more for a polygon's corners.
    """

    label: str  # what it is, or what it is taken for
    real: bool
    surfaces: tuple[str, ...]  # where it is found
    height: float  # as a share of the camera's height above the ground
    aspect: float  # width over height
    parts: str


_BOAT = """dark 47 0 50 0 50 82 47 82; white 45 4 45 72 6 72; paint 45 30 45 41 24 41 30 30;
    paint 45 52 45 62 12 62 17 52; white 52 12 92 72 52 72; steel 52 12 62 72 52 72;
    shade 0 78 100 76 84 100 12 100; white 1 80 98 78 95 83 3 84; white 30 91 3 3; white 48 91 3 3;
    white 66 91 3 3"""
_CAR = """paint 0 46 14 40 26 3 60 0 76 37 97 46 100 62 100 82 0 82; shade 0 68 100 68 100 84 0 84;
    glass 20 39 29 11 42 10 42 39; glass 46 10 58 9 70 39 46 39; shade 44 42 45 42 45 70 44 70;
    white 96 54 3 5; black 22 78 10 22; black 78 78 10 22; steel 22 78 5 11; steel 78 78 5 11"""
_PERSON = """dark 28 52 54 52 42 76 26 97 8 96 26 74; dark 46 52 72 52 76 75 84 97 66 97 56 76;
    black 20 97 17 3; black 80 97 17 3; shade 28 20 34 30 14 52 1 50; shade 72 20 99 49 86 52 66 32;
    skin 8 53 8 3; skin 92 53 8 3; paint 26 20 50 17 74 20 73 56 27 56; white 27 30 73 30 73 34 27 34;
    white 27 41 73 41 73 45 27 45; dark 48 8 20 8; skin 54 10 16 7"""
_TENT = """paint 50 0 100 100 0 100; white 50 0 64 28 36 28; white 26 48 74 48 80 60 20 60;
    shade 50 0 100 100 78 100; black 48 56 62 100 34 100"""
_KITE = """steel 50 70 40 82 56 90 44 100 56 90 40 82; white 50 0 100 34 50 74 0 34; paint 50 0 100 34 50 34;
    paint 0 34 50 34 50 74; shade 42 83 7 3; shade 54 91 7 3"""
_AIRSHIP = """shade 0 4 22 30 22 56 0 80; dark 38 74 68 74 64 100 42 100; paint 52 42 48 42;
    white 8 38 98 38 98 48 8 48; glass 47 91 3 5; glass 58 91 3 5"""
_RAFT = """glass 26 6 66 6 74 50 20 50; paint 22 0 70 0 72 14 20 14; paint 44 6 48 6 48 50 44 50;
    shade 0 48 100 48 96 100 4 100; black 24 76 9 20; black 76 76 9 20; shade 24 76 4 9; shade 76 76 4 9"""
_BUOY = """dark 44 10 56 10 56 30 44 30; skin 50 8 20 8; paint 34 22 66 22 82 86 18 86;
    white 31 36 69 36 72 46 28 46; white 25 60 75 60 78 70 22 70; dark 50 91 50 9"""
_BALLOON = """dark 30 60 40 90 60 90 70 60 60 90 40 90; paint 6 44 94 44 60 76 40 76; paint 50 30 50 30;
    white 50 34 28 34; paint 50 36 11 36; dark 36 88 64 88 62 100 38 100"""

_LAND = ("pavement", "grass", "sand")
FIGURES = (
    Figure("boat", True, ("water",), 0.85, 0.95, _BOAT),
    Figure("car", True, ("road",), 0.38, 2.3, _CAR),
    Figure("person", True, _LAND, 0.52, 0.42, _PERSON),
    Figure("boat", False, _LAND, 0.3, 1.1, _TENT),
    Figure("boat", False, ("sky",), 0.3, 0.75, _KITE),
    Figure("car", False, ("sky",), 0.17, 2.3, _AIRSHIP),
    Figure("car", False, ("water",), 0.3, 2.1, _RAFT),
    Figure("person", False, ("water",), 0.48, 0.42, _BUOY),
    Figure("person", False, ("sky",), 0.32, 0.6, _BALLOON),
)


def paint_figure(canvas: Canvas, figure: Figure, box: np.ndarray) -> None:
    """Paint the figure into the box, in random colours, facing left or right."""
    paint = canvas.pick(_PAINTS)
    colours: dict[str, Colour] = {
        **_FIXED,
        "paint": paint,
        "shade": blend(paint, _FIXED["black"], 0.35),
        "skin": canvas.pick(_SKINS),
        "dark": canvas.pick(_DARKS),
    }
    origin, step = box[:2], (box[2:] - box[:2]) / 100
    if "sky" not in figure.surfaces:
        canvas.shade(box[0] + 50 * step[0], box[3], 68 * step[0], 9 * step[1])
    if canvas.rng.random() < 0.5:
        origin, step = box[[2, 1]], step * (-1, 1)
    for part in figure.parts.split(";"):
        name, *numbers = part.split()
        points = np.array(numbers, float).reshape(-1, 2) * step
        if len(points) == 2:
            (x, y), (across, down) = origin + points[0], abs(points[1])
            canvas.ellipse(x, y, across, down, colours[name])
        else:
            canvas.polygon(origin + points, colours[name])
