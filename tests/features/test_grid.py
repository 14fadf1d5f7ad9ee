import cv2
import numpy as np
import pytest

from ctxdask.features.grid import resized


@pytest.mark.parametrize("size", [(375, 500, 3), (1001, 77), (42, 18, 3), (30, 500), (500, 9, 3)])
def test_shrinking_gives_opencvs_area_means(size):
    image = np.random.default_rng(0).integers(256, size=size, dtype=np.uint8)
    ours, plain = resized(image, (7, 9), 2), cv2.resize(image, (18, 14), interpolation=cv2.INTER_AREA)
    assert ours.dtype == np.uint8
    np.testing.assert_allclose(ours.astype(int), plain, atol=1)
    assert np.mean(ours != plain) < 0.01
