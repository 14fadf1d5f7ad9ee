import cv2
import numpy as np
import pytest

from ctxdask.maps.duplicates import SIGNATURE_SHAPE, duplicate_groups, image_signature, signature_of_colour
from ctxdask.maps.layers import compute_maps


def landscape(random):
    """Blotches under the same bright sky."""
    blotches = cv2.resize(random.uniform(0, 120, (12, 16, 3)), (160, 120), interpolation=cv2.INTER_CUBIC)
    blotches[:50] += 130
    return blotches.clip(0, 255).astype(np.uint8)


def recompressed(rgb, _):
    return cv2.imdecode(cv2.imencode(".jpg", rgb, [cv2.IMWRITE_JPEG_QUALITY, 20])[1], cv2.IMREAD_COLOR)


CHANGES = {
    "shifted": lambda rgb, _: np.pad(rgb, ((3, 0), (4, 0), (0, 0)), "edge")[:-3, :-4],
    "noised": lambda rgb, random: random.normal(rgb, 12).clip(0, 255).astype(np.uint8),
    "relit": lambda rgb, _: (170 * (rgb / 255) ** 0.8).astype(np.uint8),
    "resized": lambda rgb, _: cv2.resize(rgb, (700, 525)),
    "recompressed": recompressed,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_copy_joins_its_original_and_no_other(change):
    random = np.random.default_rng(0)
    images = [landscape(random) for _ in range(30)]
    images += [CHANGES[change](rgb, random) for rgb in images]
    assert duplicate_groups(np.array([image_signature(rgb) for rgb in images])).tolist() == [*range(30)] * 2


def test_a_stored_colour_map_gives_the_same_signature_and_black_is_not_a_failure():
    rgb = landscape(np.random.default_rng(0))
    signature = image_signature(rgb)
    assert (signature.shape, signature.dtype) == (SIGNATURE_SHAPE, np.uint8)
    np.testing.assert_array_equal(signature, signature_of_colour(compute_maps(rgb, ["colour"])["colour"]))
    assert image_signature(np.zeros((1, 900, 3), np.uint8)).all()


def test_names_and_likeness_chain_and_failed_images_are_like_none():
    random = np.random.default_rng(0)
    a, b, c = (image_signature(landscape(random)) for _ in range(3))
    groups = duplicate_groups(np.array([a, b, 0 * a, b, 0 * a, c]), ["x", "", "", "x", "", "y"])
    assert groups.tolist() == [0, 0, 2, 0, 4, 5]
    assert not len(duplicate_groups(np.zeros((0, *SIGNATURE_SHAPE), np.uint8), []))


def test_copies_are_found_without_comparing_every_pair():
    random = np.random.default_rng(0)
    originals = random.integers(20, 230, (10_000, *SIGNATURE_SHAPE))
    signatures = np.vstack([originals, originals + random.integers(-12, 13, originals.shape)])
    assert duplicate_groups(signatures.astype(np.uint8)).tolist() == [*range(10_000)] * 2
