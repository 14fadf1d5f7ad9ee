import numpy as np
import pytest

from ctxdask.core.boxes import pairwise_iou
from ctxdask.fewshot.candidates import Image
from ctxdask.fewshot.exact import best_boxes
from ctxdask.localize.sweep import Limits, Sweep


@pytest.mark.parametrize("seed", range(20))
def test_the_boxes_are_those_of_the_general_exact_search(seed):
    rng = np.random.default_rng(seed)
    shape, theta = rng.integers(1, 16, 2), rng.choice([0.2, 0.5])
    box, ring = rng.normal(-0.2, 1, (2, *shape)) * [[[1]], [[0.3]]]
    sides = (1, 2, 3, 5, 8, 13)
    sizes = np.add.outer(*(np.where(np.isin(np.arange(n + 1), sides), 0, -np.inf) for n in shape))
    wanted = Sweep(box, ring, theta, Limits(size_scores=sizes, max_iou=0.21)).best(6, floor=1e-9)
    found = best_boxes(box, ring, theta, sides, 6, 0.21)
    assert found.tolist() == [list(corners) for _, corners in wanted]


def test_a_map_with_nothing_above_zero_has_no_box():
    assert best_boxes(-np.ones((4, 5)), np.zeros((4, 5)), 0.2, (1, 2), 3, 0.2).shape == (0, 4)


def test_it_proposes_the_objects_from_a_few_boxes_and_nothing_from_whole_images(
    from_one, from_all, collection
):
    overlaps = []
    for example in collection[:10]:
        image, model = Image(example.scene, from_one.background), from_one.models[1]
        proposals = model.propose(image, 100)
        boxes, truth = image.in_pixels(model.exact_boxes(image, proposals)), example.truth
        overlaps.extend(pairwise_iou(truth.box[truth.label == 1], boxes).max(axis=1, initial=0))
        assert not len(from_all.models[1].exact_boxes(image, proposals))
    assert np.mean(overlaps) > 0.7
