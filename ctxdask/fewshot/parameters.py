"""Labels' models as the named arrays that a store keeps, and back."""

from collections.abc import Sequence

import numpy as np

from ctxdask.core.fitted import Fitted, Parameter
from ctxdask.fewshot.appearance import Appearance
from ctxdask.fewshot.evidence import Evidence
from ctxdask.fewshot.score import LabelModel

_ARRAYS = {
    "filters": (("cell_term", "cell_filter"), "Linear models of a cell, with their intercepts last"),
    "parts": (("example_cell", "cell_axis"), "Cells of the examples"),
    "votes": (("example_cell", "vote"), "Where in its box each of those cells lies"),
    "prior": (("prior_term",), "The examples' number, likeness, size and aspect"),
    "prototype": (("box_axis",), "The mean box"),
    "anchors": (("anchor", "box_axis"), "Right and wrong boxes, padded with zeros"),
    "coefficients": (("anchor",), "Each anchor's weight in the kernel ridge regression"),
    "shape": (("moment", "shape_term"), "The mean and the precision of the log side and the log aspect"),
    "token_filter": (("token_term",), "A linear model of the class token, with its intercept last"),
    "rivals": (("rival", "box_axis"), "The mean boxes of similar labels, padded with zeros"),
    "growth": (("side",), "The logs of the factors on the network's widths and heights"),
    "shifts": (("edge_term", "edge"), "A linear model of each edge's error, with its intercept last"),
    "doubt": ((), "How readily an unsure box takes the usual shape"),
    "theta": ((), "The ring's reach, as a share of a side"),
    "weights": (("score_cue",), "Each cue's weight in the score"),
    "region_filter": (("region_term",), "A linear model of a summary's regions, with its intercept last"),
    "ceiling": (("ceiling_term",), "A high region score, and the ceiling at it"),
    "exact": ((), "The most boxes that the exact search proposes in an image"),
}


def to_parameters(models: Sequence[LabelModel], lines: Sequence[np.ndarray] | None) -> dict[str, Parameter]:
    """Arrays whose first dimension is the trained label. `lines` are the calibrations, if there are any."""
    if not models:
        return {}
    most, rows = max(len(model.appearance.anchors) for model in models), []
    most_rivals = max(1, *(len(model.appearance.rivals) for model in models))
    for model in models:
        row = model._asdict() | model.evidence._asdict() | model.appearance._asdict()
        spare = 0, most - len(row["anchors"])
        row["anchors"] = np.pad(row["anchors"], (spare, (0, 0))).astype(np.float16)
        row["coefficients"] = np.pad(row["coefficients"], spare)
        rivals = row["rivals"].reshape(-1, len(row["prototype"]))
        row["rivals"] = np.pad(rivals, ((0, most_rivals - len(rivals)), (0, 0)))
        rows.append(row)
    parameters = {
        name: Parameter(("trained_label", *dims), np.stack([row[name] for row in rows]), meaning)
        for name, (dims, meaning) in _ARRAYS.items()
    }
    if lines is not None:
        meaning = "The slope and the intercept of the log odds"
        parameters["calibration"] = Parameter(("trained_label", "line"), np.array(lines), meaning)
    return parameters


def label_model(fitted: Fitted, row: int) -> LabelModel:
    """The model of the `row`th trained label."""
    arrays = {name: fitted[name][row] for name in _ARRAYS.keys() & fitted.parameters.keys()}
    used = arrays["coefficients"] != 0
    arrays["anchors"], arrays["coefficients"] = (
        arrays["anchors"][used].astype(np.float32),
        arrays["coefficients"][used],
    )
    evidence, appearance = (
        {name: arrays.pop(name) for name in arrays.keys() & kind._fields} for kind in (Evidence, Appearance)
    )
    return LabelModel(Evidence(**evidence), Appearance(**appearance), **arrays)
