"""Boxes that are not in their images' pixels."""

import numpy as np
import pandas as pd
import pytest

from ctxdask.core.boxes import CORNERS
from ctxdask.core.errors import InputError
from ctxdask.formats.box_scale import check_box_scale


def scattered(n, seed=0):
    """Boxes all over an image of 100x50."""
    near = np.random.default_rng(seed).uniform(0, [80, 35], (n, 2))
    return np.hstack([near, near + np.array([20, 15])])


def write(files, name, box):
    images = [f"n{n // 3}" for n in range(len(box))]
    for image in set(images):
        files.image(f"images/{image}.jpg")
    frame = pd.DataFrame(box, columns=CORNERS).assign(image=images, label="cat", score=0.5)
    frame.to_csv(files.path(name), index=False)


@pytest.mark.parametrize(("scale", "cause"), [(2, "larger"), (1.5, "larger"), (0.5, "smaller copy")])
def test_detections_from_a_resized_copy(files, scale, cause):
    write(files, "t.csv", scattered(60))
    write(files, "d.csv", scattered(60) * scale)
    with pytest.raises(InputError, match=cause):
        files.load(detections="d.csv")
    for images in ("images", None):
        with pytest.raises(InputError, match="copy of the images at another size"):
            files.load("t.csv", "d.csv", images)


@pytest.mark.parametrize(("truth", "images"), [(None, "images"), ("t.csv", "images"), ("t.csv", None)])
def test_shares_where_pixels_belong(files, truth, images):
    write(files, "t.csv", scattered(3))
    files.write("d.json", [{"image_id": "n0", "category_id": 1, "bbox": [0.1, 0.2, 0.5, 0.5], "score": 1}])
    with pytest.raises(InputError, match="shares of the image's sides"):
        files.load(truth, "d.json", images, names={1: "cat"})


def test_truth_from_a_larger_copy(files):
    write(files, "t.csv", scattered(60) * 2)
    with pytest.raises(InputError, match=r"t\.csv: .*larger"):
        files.load("t.csv")


def test_a_poor_detector_and_objects_in_one_corner_are_read(files):
    write(files, "t.csv", scattered(60))
    write(files, "d.csv", scattered(60, seed=1))
    assert len(files.load("t.csv", "d.csv").detections) == 60
    write(files, "t.csv", scattered(60) / 2)
    assert len(files.load("t.csv", "t.csv").detections) == 60
    write(files, "d.csv", np.tile([5, 5, 20, 20], (60, 1)))
    assert len(files.load(detections="d.csv").detections) == 60


def test_of_one_image_only_what_is_certain_is_refused():
    for box in (scattered(30) / 2, scattered(0), [[0, 0, 1, 1]], [[90, 40, 130, 70]], scattered(30) + 8):
        check_box_scale(np.array(box, float), (100, 50), "boxes")
    with pytest.raises(InputError, match=r"boxes: .*shares"):
        check_box_scale(scattered(1) / [100, 50, 100, 50], (100, 50), "boxes")
    with pytest.raises(InputError, match="larger"):
        check_box_scale(scattered(30) * 2, (100, 50), "boxes")
