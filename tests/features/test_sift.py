import itertools

import numpy as np
import pytest

from ctxdask.features.sift import dense_sift, gradient_histograms, root_normalise


def plain_histogram(grey, centre_y, centre_x):
    padded = np.pad(grey.astype(float), 1, mode="reflect")
    dx, dy = padded[1:-1, 2:] - padded[1:-1, :-2], padded[2:, 1:-1] - padded[:-2, 1:-1]
    direction, (y, x) = np.arctan2(dy, dx) * 4 / np.pi, np.indices(grey.shape) + 0.5
    histogram = np.zeros((4, 4, 8))
    for row, column, turn in itertools.product(range(4), range(4), range(8)):
        distances = (y - centre_y) / 4 - row + 1.5, (x - centre_x) / 4 - column + 1.5
        shares = [np.maximum(1 - abs(d), 0) for d in (*distances, (direction - turn + 4) % 8 - 4)]
        histogram[row, column, turn] = (np.hypot(dx, dy) * np.prod(shares, axis=0)).sum()
    return histogram.ravel()


@pytest.mark.parametrize("pixels", [8, 4, 2])
def test_histograms_equal_a_sum_over_pixels(pixels):
    grey = np.random.default_rng(0).uniform(0, 255, (4 * pixels, 6 * pixels)).astype(np.float32)
    fast = np.full((4, 6, 128), np.nan, np.float32)
    gradient_histograms(grey, pixels, fast)
    for row, column in np.ndindex(4, 6):
        plain = plain_histogram(grey, (row + 0.5) * pixels, (column + 0.5) * pixels)
        np.testing.assert_allclose(fast[row, column], plain, atol=0.01 * plain.max())  # OpenCV's rough angles


def test_strong_descriptors_have_unit_length_and_faint_ones_stay_short():
    histogram = np.random.default_rng(0).uniform(0, 1, 128).astype(np.float32)
    strong, stronger, faint, flat = rows = np.outer(np.float32([100, 1000, 0.1, 0]), histogram)
    root_normalise(rows)
    assert np.linalg.norm(strong) == pytest.approx(1)
    np.testing.assert_allclose(strong, stronger, atol=1e-6)
    assert 0 < np.linalg.norm(faint) < 0.1
    assert not flat.any()


def test_each_scale_sees_further():
    rgb = np.zeros((160, 160, 3), np.uint8)
    rgb[:, 80:] = 255
    reached = dense_sift(rgb, 20)[:, 10].any(axis=2).sum(axis=1)
    assert 0 < reached[0] < reached[1] < reached[2] < 20
