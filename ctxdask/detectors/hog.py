"""OpenCV's people detector (Dalal and Triggs), set to keep weak detections for rescoring."""

import re
from functools import cache
from typing import Any

import cv2
import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.errors import InputError

LABEL = "person"
MAX_DETECTIONS = 100
_WINDOW = np.array([64, 128])
_MARGIN = np.array([12, 16])  # the window is trimmed to the 40x96 person in it
_PADDING = 16
_MOST_ENLARGED = 2.4
_ENLARGED_SIDE = 1536


def detect_people(rgb: np.ndarray, enlarge: float | None = None) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Find people with OpenCV's HOG detector (Dalal and Triggs).

    It keeps the best 100 boxes with a margin above -1, after non-maximum suppression at an IoU of 0.3.

    Parameters
    ----------
    rgb : ndarray of uint8, shape (height, width, 3)
        The image.
    enlarge : float, optional
        The factor by which the image is enlarged first. The smallest person found is ``96 / enlarge`` px
        high. By default the longer side becomes 1,536 px, with a factor from 1 to 2.4, which reaches people
        of 40 px in a 640x480 image.

    Returns
    -------
    boxes : ndarray of shape (n, 4)
        ``x0, y0, x1, y1`` in pixels, best first.
    scores : ndarray of shape (n,)
        The SVM's margins.
    labels : list of str
        "person" for each box.

    Examples
    --------
    >>> boxes, scores, labels = detect_people(np.zeros((120, 160, 3), np.uint8))
    >>> boxes.shape
    (0, 4)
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
    rectangles = np.hstack([ranked.box[:, :2], ranked.box[:, 2:] - ranked.box[:, :2]]).tolist()
    ranks = range(len(ranked), 0, -1)  # OpenCV drops negative scores
    return ranked[np.array(cv2.dnn.NMSBoxes(rectangles, list(ranks), 0, 0.3), int)[:MAX_DETECTIONS]]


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
