"""OpenCV's people detector (Dalal and Triggs), set to keep weak detections for rescoring."""

import re
from functools import cache
from typing import Any

import cv2
import numpy as np

from ctxdask.core.boxes import Boxes, pairwise_iou
from ctxdask.core.errors import InputError

LABEL = "person"
MAX_DETECTIONS = 100
_WINDOW = np.array([64, 128])
_MARGIN = np.array([12, 16])  # the window is trimmed to the 40x96 person in it
_PADDING = 16
_MOST_ENLARGED = 2.4
_ENLARGED_SIDE = 1536


def detect_people(rgb: np.ndarray, enlarge: float | None = None) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The best 100 boxes with a margin above -1, best first, after suppression at an IoU of 0.3.

    The smallest person found is ``96 / enlarge`` px high. By default an image is enlarged until its longer
    side is 1,536 px, by at most 2.4, which reaches people of 40 px in a 640x480 image.
    """
    detector = _detector()
    if enlarge is None:
        enlarge = min(max(_ENLARGED_SIDE / max(rgb.shape[:2]), 1), _MOST_ENLARGED)
    size = np.round(np.array(rgb.shape[1::-1]) * enlarge).astype(int)
    if (size < _WINDOW).any():  # OpenCV reads past the end of an image smaller than its window
        return np.zeros((0, 4)), np.zeros(0), []
    bgr = cv2.resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), size.tolist())
    windows, margins = detector.detectMultiScale(
        bgr, hitThreshold=-1, winStride=(8, 8), padding=(_PADDING, _PADDING), scale=1.1, groupThreshold=0
    )
    corner, extent = np.hsplit(np.reshape(windows, (-1, 4)).astype(np.float64), 2)
    margin = extent * _MARGIN / _WINDOW
    found = Boxes.of(
        np.hstack([corner + margin, corner + extent - margin]) / enlarge, score=np.ravel(margins)
    )
    found = _suppressed(found[found.ranking()])
    return found.box, found.score, [LABEL] * len(found)


def _suppressed(ranked: Boxes) -> Boxes:
    kept: list[int] = []
    left = np.arange(len(ranked))
    while len(left) and len(kept) < MAX_DETECTIONS:
        kept.append(left[0])
        left = left[pairwise_iou(ranked.box[left[:1]], ranked.box[left])[0] <= 0.3]
    return ranked[np.array(kept, int)]


@cache
def _detector() -> Any:
    descriptor = getattr(cv2, "HOGDescriptor", None)
    if descriptor is None:
        windows = not re.search(r"GUI:\s+NONE", cv2.getBuildInformation())
        package = f"opencv-contrib-python{'' if windows else '-headless'}"
        raise InputError(
            f'detector = "hog" needs HOGDescriptor, which this build of OpenCV {cv2.__version__} lacks. '
            f"{package} has it, and all that this one has: pip install --force-reinstall --no-deps {package}"
        )
    detector = descriptor()
    detector.setSVMDetector(descriptor.getDefaultPeopleDetector())
    return detector
