"""The background: sky, a skyline on the horizon, and bands of ground or water below it."""

from typing import NamedTuple

import numpy as np

from ctxdask.simulate.canvas import Canvas, Colour, blend

_WHITE, _NIGHT = (255, 255, 255), (20, 28, 48)
_SKIES = [  # overhead, and at the horizon
    ((62, 128, 208), (200, 226, 244)),
    ((92, 156, 222), (222, 236, 246)),
    ((104, 132, 196), (252, 214, 172)),
    ((140, 162, 190), (224, 229, 234)),
]
_WALLS = [(196, 120, 96), (226, 206, 170), (150, 160, 176), (214, 170, 120), (120, 132, 150), (228, 224, 214)]
_LEAVES = [(52, 110, 62), (70, 128, 60), (44, 94, 66), (104, 138, 58)]
_SURFACES = {  # far colour, near colour, roughness, grain
    "grass": ((138, 174, 98), (78, 134, 60), 7, (130, 30)),
    "pavement": ((198, 192, 184), (176, 168, 158), 3, (60, 20)),
    "road": ((104, 106, 114), (70, 72, 80), 2.5, (160, 50)),
    "sand": ((214, 198, 156), (232, 210, 160), 4, (150, 30)),
    "water": ((112, 166, 200), (30, 98, 150), 10, (22, 70)),
}
_PLACES = [  # whether it is a town, and each surface with where it ends, from 0 at the horizon to 1
    (True, [("pavement", 0.42), ("road", 0.82), ("pavement", 1)]),
    (True, [("grass", 0.22), ("road", 0.68), ("pavement", 1)]),
    (True, [("water", 0.68), ("pavement", 1)]),
    (True, [("water", 0.52), ("pavement", 0.68), ("road", 1)]),
    (False, [("grass", 0.4), ("road", 0.78), ("grass", 1)]),
    (False, [("water", 0.72), ("sand", 1)]),
    (False, [("grass", 0.08), ("water", 0.66), ("grass", 1)]),
]


class Band(NamedTuple):
    """Rows of the image that show one surface. The first band is the sky, and ends at the horizon."""

    surface: str
    top: float
    bottom: float


def paint_scenery(canvas: Canvas) -> list[Band]:
    """Paint a random place, and return its bands from the top down."""
    rng = canvas.rng
    town, surfaces = _PLACES[rng.integers(len(_PLACES))]
    overhead, haze = _SKIES[rng.integers(len(_SKIES))]
    horizon = canvas.height * rng.uniform(0.3, 0.54)
    canvas.band(0, horizon, overhead, haze)
    _clouds(canvas, horizon, haze)
    for rise, share in ((0.5, 0.62), (0.28, 0.35))[: 1 if town else 2]:
        _hills(canvas, horizon, rise * horizon, blend((64, 110, 104), haze, share))
    if town:
        _buildings(canvas, horizon, haze)
    _trees(canvas, horizon, int(rng.integers(2, 6) if town else rng.integers(6, 16)), haze)
    bands = [Band("sky", 0, horizon)]
    for surface, end in surfaces:
        share = end if end == 1 else end + rng.uniform(-0.05, 0.05)
        bands.append(Band(surface, bands[-1].bottom, horizon + share * (canvas.height - horizon)))
        _ground(canvas, bands[-1], horizon, haze)
    return bands


def _clouds(canvas: Canvas, horizon: float, haze: Colour) -> None:
    for x, y, size in canvas.rng.uniform((0, 0.1, 0.02), (1, 0.6, 0.05), (canvas.rng.integers(1, 5), 3)):
        radius = size * canvas.height
        for drop, colour in ((0.25, blend(haze, _WHITE, 0.3)), (0, blend(haze, _WHITE, 0.8))):
            for shift, puff in ((-1.7, 0.55), (-0.5, 1), (0.7, 0.8), (1.9, 0.45)):
                centre = x * canvas.width + shift * radius, y * horizon + (drop - puff * 0.7) * radius
                canvas.ellipse(*centre, radius * (puff + 0.5), radius * puff, colour)


def _hills(canvas: Canvas, horizon: float, rise: float, colour: Colour) -> None:
    along = np.linspace(0, 1, 48)
    phases = canvas.rng.uniform(0, 7, 3)
    waves = np.sin(along[:, None] * (5, 11, 27) + phases) @ (0.28, 0.13, 0.04)
    ridge = np.stack([along * canvas.width, horizon - rise * (0.55 + waves)], 1)
    canvas.polygon([*ridge, (canvas.width, horizon), (0, horizon)], colour)


def _buildings(canvas: Canvas, horizon: float, haze: Colour) -> None:
    rng, storey = canvas.rng, max(canvas.height / 34, 2)
    left = -storey
    while left < canvas.width:
        bays, floors = rng.integers(3, 7), rng.integers(2, max(int(0.62 * horizon / storey), 3))
        wall = blend(canvas.pick(_WALLS), haze, 0.25)
        right, top = left + (bays + 0.4) * storey * 0.8, horizon - (floors + 0.5) * storey
        canvas.rectangle(left, top, right + storey * 0.6, horizon, blend(wall, _NIGHT, 0.25))
        canvas.rectangle(left, top + storey * 0.2, right, horizon, wall)
        panes = [blend(wall, _NIGHT, 0.5), blend(wall, (255, 244, 200), 0.7)]
        for (floor, bay), lit in np.ndenumerate(rng.random((floors, bays)) < 0.15):
            x, y = left + (bay + 0.45) * storey * 0.8, top + (floor + 0.6) * storey
            canvas.rectangle(x, y, x + storey * 0.36, y + storey * 0.5, panes[int(lit)])
        left = right + storey * rng.uniform(0.6, 2.5)


def _trees(canvas: Canvas, horizon: float, count: int, haze: Colour) -> None:
    for along, size in canvas.rng.uniform((0, 0.018), (1, 0.042), (count, 2)):
        x, radius, leaves = along * canvas.width, size * canvas.height, canvas.pick(_LEAVES)
        canvas.rectangle(x - radius / 8, horizon - radius, x + radius / 8, horizon, (92, 72, 56))
        for across, up, puff, light in ((0.4, 1.3, 0.8, 0), (-0.45, 1.35, 0.75, 0.1), (-0.1, 2, 0.8, 0.18)):
            centre = x + across * radius, horizon - up * radius
            canvas.ellipse(*centre, puff * radius, puff * radius, blend(leaves, haze, light))


def _ground(canvas: Canvas, band: Band, horizon: float, haze: Colour) -> None:
    far, near, roughness, grain = _SURFACES[band.surface]
    canvas.band(band.top, band.bottom, blend(far, haze, 0.15), near, roughness, grain)
    middle = (band.top + band.bottom) / 2
    depth = middle - horizon
    if band.surface == "road":
        for x in np.arange(-canvas.rng.random(), canvas.width / depth, 0.6) * depth:
            canvas.rectangle(x, middle - depth / 90, x + depth * 0.3, middle + depth / 90, (232, 226, 196))
    if band.surface == "pavement":
        joints = blend(near, _NIGHT, 0.1)
        for slope in np.arange(-12, 12) / 2.5:  # towards a vanishing point in the middle of the horizon
            ends = [(canvas.width / 2 + slope * (y - horizon), y) for y in (band.top, band.bottom)]
            canvas.polygon(ends, joints)
    if band.top > horizon:
        kerb = (band.top - horizon) / 70
        canvas.rectangle(0, band.top - kerb, canvas.width, band.top, blend(far, _WHITE, 0.55))
