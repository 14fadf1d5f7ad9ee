"""The compact containers against plain lists and NumPy."""

import numpy as np
import pytest

from ctxdask.core.boxes import Boxes
from ctxdask.formats.compact import StringArray, sort_in_place


def test_texts_act_as_a_list():
    plain = ["", "straße/é", "not utf-8 \udcff", "last"]
    texts = StringArray(plain)
    assert (list(texts), texts[-1], texts[1:3]) == (plain, "last", plain[1:3])
    assert list(texts.take(np.array([3, 1]))) == ["last", "straße/é"]


@pytest.mark.parametrize(("rows", "images"), [(0, 1), (50, 1), (500, 3), (500, 1000)])
def test_sorting_in_place_is_stable_and_drops_strays(rows, images):
    random = np.random.default_rng(0)
    numbers = np.arange(rows)
    boxes = Boxes.of(
        random.random((rows, 4)), numbers, numbers, random.integers(-1, images, rows), numbers % 4
    )
    kept = boxes[boxes.image >= 0]
    expected = kept[np.argsort(kept.image, kind="stable")]
    np.testing.assert_equal(vars(sort_in_place(boxes)), vars(expected))
