"""The simulator's promises: repeatable, valid at any size, and hard without context."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from ctxdask.core.boxes import pairwise_iou
from ctxdask.core.errors import InputError
from ctxdask.simulate import LABELS, simulate


@pytest.fixture(scope="module")
def images():
    return [simulate(f"scene{number}") for number in range(200)]


def test_name_and_seed_decide_the_image():
    first, again = simulate("a", 1), simulate("a", 1)
    np.testing.assert_array_equal(first.rgb, again.rgb)
    np.testing.assert_array_equal(first.detections.box, again.detections.box)
    assert not np.array_equal(first.rgb, simulate("b", 1).rgb)
    assert not np.array_equal(first.rgb, simulate("a", 2).rgb)


@pytest.mark.parametrize("size", [(320, 240), (64, 48), (48, 64), (1, 1), (900, 20)])
def test_boxes_lie_in_the_image(size):
    for number in range(20):
        image = simulate(str(number), size=size)
        assert (image.rgb.shape, image.rgb.dtype) == ((size[1], size[0], 3), np.uint8)
        for boxes in (image.truth, image.detections):
            assert (boxes.box[:, :2] >= 0).all()
            assert (boxes.box[:, 2:] > boxes.box[:, :2]).all()
            assert (boxes.box[:, 2:] <= size).all()


def test_an_empty_size_is_refused():
    with pytest.raises(InputError, match="size"):
        simulate("a", size=(0, 5))


@pytest.mark.parametrize("label", range(len(LABELS)))
def test_the_detector_finds_the_objects_but_ranks_them_poorly(images, label):
    right, scores, counts = [], [], []
    for image in images:
        truth, found = (boxes[boxes.label == label] for boxes in (image.truth, image.detections))
        right.extend((pairwise_iou(found.box, truth.box) >= 0.5).any(1))
        scores.extend(found.score)
        counts.append(len(truth))
    assert 0.3 < np.mean(np.array(counts) > 0) < 0.9
    assert sum(right) > 0.9 * sum(counts)
    assert 0.4 < average_precision_score(right, scores) < 0.8


def test_nearer_objects_are_larger(images):
    pairs = [image.truth.box[image.truth.label == LABELS.index("person")][:2] for image in images]
    rises = np.array(
        [np.diff(pair[:, 3] - pair[:, 1]) * np.diff(pair[:, 3]) for pair in pairs if len(pair) == 2]
    )
    assert np.mean(rises >= 0) > 0.75
