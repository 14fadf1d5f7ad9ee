"""The shipped label-blind network, which gives a box at every cell."""

import os
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ctxdask.core.fitted import Fitted
from ctxdask.fewshot.linear import sigmoid

NETWORK = "boxes-1"
WEIGHTS = Path(__file__).parent / "weights" / f"{NETWORK}.onnx"
INPUTS = "label", "generic", "cells", "fine", "half", "quarter"
GENERIC = 32  # outputs of the first layer


class CellBoxes(NamedTuple):
    """What the network says at each cell, row by row."""

    box: np.ndarray  # (n, 4) in cells
    error: np.ndarray  # (n, 4) expected at each edge, as a share of the side
    match: np.ndarray  # from 0 to 1: how well the box fits an object of the label
    fit: np.ndarray  # the same for an object of any label


def unprojection(projection: Fitted) -> np.ndarray:
    """(channels, features): what turns a stored cell back into a patch feature, less the mean."""
    axes = projection["axes"]
    return (axes / np.maximum((axes * axes).sum(axis=0), 1e-30)).T


def feature_weights(projection: Fitted) -> tuple[np.ndarray, np.ndarray] | None:
    """What was learned about DINOv2-small's own features; None for another network's.

    That is the network's first layer, and the covariance among the boxes of one label.
    """
    with np.load(WEIGHTS.with_suffix(".npz")) as arrays:
        generic, within = arrays["generic"].astype(np.float32), arrays["within"].astype(np.float32)
    other = len(projection["axes"]) != len(generic) or "registers" in projection.info.get("network", "")
    return None if other else (generic, within)


@cache
def _session() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # callers work on several images at once
    return onnxruntime.InferenceSession(WEIGHTS, options, ["CPUExecutionProvider"])


def predict(label: np.ndarray, *image: np.ndarray) -> CellBoxes:
    """Run on `label_channels`; then the generic layer's outputs, the unit cells, and `image_channels`."""
    inputs = {name: values[None] for name, values in zip(INPUTS, (label, *image), strict=True)}
    outputs = _session().run(None, inputs)[0].reshape(-1, 10)
    rows, columns = label.shape[:2]
    centres = np.indices((rows, columns), np.float32)[::-1].reshape(2, -1).T + 0.5
    positive = np.exp(np.clip(outputs[:, :8], -6, 5))
    box = np.hstack([centres + 0.5 - positive[:, :2], centres - 0.5 + positive[:, 2:4]])
    return CellBoxes(
        np.clip(box, 0, np.array([columns, rows] * 2, np.float32)),
        positive[:, 4:],
        *sigmoid(outputs[:, 8:]).T,
    )
