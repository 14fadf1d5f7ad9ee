"""What the rescorer learned of each label, ready to draw."""

import base64
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from ctxdask.context.sampling import sample_points
from ctxdask.core.fitted import Fitted

_GEOMETRY_COLOURS = np.array([[76, 160, 72], [214, 96, 77], [90, 160, 235]])  # ground, vertical, sky


def _dots(average: np.ndarray, colours: np.ndarray) -> list[dict[str, Any]]:
    """The sampling points around a box that is 20 high, in their mean colours."""
    points = sample_points(np.array([[-5.0, -10, 5, 10]]))[0]
    mixed = (average.reshape(len(points), -1) @ colours).clip(0, 255).astype(np.uint8)
    radii = np.minimum(np.hypot(*points.T) / 4, 3.6)
    return [
        {"x": x, "y": y, "radius": radius, "colour": f"#{colour.tobytes().hex()}"}
        for (x, y), radius, colour in zip(points, radii, mixed, strict=True)
    ]


def _companion(fitted: Fitted, label: int, labels: Sequence[str]) -> dict[str, str] | None:
    """The density of the label that this one votes for most strongly."""
    pairs, density = fitted["cooccurrence_pairs"], fitted["cooccurrence_density"]
    rows = np.flatnonzero(pairs[:, 0] == label)
    if not len(rows):
        return None
    row = rows[density[rows].sum(axis=(1, 2)).argmax()]
    levels = np.round(255 * density[row] / max(density[row].max(), 1e-30)).astype(np.uint8)
    png = cv2.imencode(".png", cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO))[1].tobytes()
    return {
        "label": labels[pairs[row, 1]],
        "picture": f"data:image/png;base64,{base64.b64encode(png).decode()}",
    }


def learned_context(fitted: Fitted, shown: Sequence[str]) -> dict[str, dict[str, Any]]:
    labels = fitted.info["labels"]
    learned: dict[str, dict[str, Any]] = {}
    for label in shown:
        number, panels = labels.index(label), {}
        for cue, colours in (("geometry", _GEOMETRY_COLOURS), ("texture", 255 * np.eye(3))):
            if f"{cue}_average" in fitted.parameters:
                panels[cue] = _dots(fitted[f"{cue}_average"][number], colours)
        companion = _companion(fitted, number, labels) if "cooccurrence_pairs" in fitted.parameters else None
        if panels or companion:
            learned[label] = {"averages": panels, "companion": companion}
    return learned
