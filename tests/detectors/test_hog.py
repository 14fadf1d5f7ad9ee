import cv2
import numpy as np
import pytest

from ctxdask.core.boxes import pairwise_iou
from ctxdask.core.errors import InputError
from ctxdask.detectors import hog


def test_a_drawn_person_of_sixty_pixels_is_found_first():
    rgb = np.full((160, 200, 3), 200, np.uint8)
    cv2.circle(rgb, (120, 55), 5, (40, 40, 40), -1)
    cv2.rectangle(rgb, (112, 61), (128, 83), (40, 40, 40), -1)
    for hip, foot in (116, 114), (124, 126):
        cv2.line(rgb, (hip, 82), (foot, 108), (40, 40, 40), 5)
    rgb += np.random.default_rng(0).integers(0, 12, rgb.shape, np.uint8)
    boxes, scores, labels = hog.detect_people(rgb)
    np.testing.assert_allclose((boxes[0, :2] + boxes[0, 2:]) / 2, (120, 80), atol=10)
    np.testing.assert_allclose((boxes[:, 3] - boxes[:, 1]) / (boxes[:, 2] - boxes[:, 0]), 96 / 40, rtol=0.02)
    assert np.all(np.diff(scores) <= 0)
    assert np.triu(pairwise_iou(boxes, boxes), 1).max() <= 0.3
    assert labels == ["person"] * len(boxes)
    np.testing.assert_array_equal(hog.detect_people(rgb)[0], boxes)


@pytest.mark.parametrize("size", [(1, 1), (20, 10000), (10000, 20), (53, 27), (54, 27)])
def test_tiny_and_blank_images_hold_nobody(size):
    boxes, scores, labels = hog.detect_people(np.zeros((*size, 3), np.uint8))
    assert (boxes.shape, scores.shape, labels) == ((0, 4), (0,), [])


@pytest.mark.parametrize(("gui", "package"), [("NONE", "python-headless"), ("QT5", "python")])
def test_an_opencv_without_hog_says_what_to_install(monkeypatch, gui, package):
    monkeypatch.setattr(cv2, "getBuildInformation", lambda: f"  GUI:    {gui}\n")
    monkeypatch.delattr(cv2, "HOGDescriptor")
    hog._detector.cache_clear()
    with pytest.raises(InputError, match=f"opencv-contrib-{package}$"):
        hog.detect_people(np.zeros((200, 200, 3), np.uint8))
