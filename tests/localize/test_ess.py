"""The queue over many maps, against searching each map alone."""

import numpy as np
import pytest

from ctxdask.localize.ess import MAX_QUEUE, WeightMap, top_boxes
from ctxdask.localize.sweep import Limits, Sweep


def random_maps(rng, whole):
    maps = []
    for _ in range(12):
        h, w = rng.integers(1, 16, 2)
        box_weights, ring_weights, sizes = rng.normal(size=(3, h + 1, w + 1)).round(0 if whole else 15)
        limits = Limits(
            min_height=rng.integers(1, 4),
            size_scores=sizes if rng.random() < 0.5 else None,
            avoid=np.array([[0.5, 0, w, h]]) if rng.random() < 0.5 else None,
            max_iou=0.3,
        )
        ring = ring_weights[1:, 1:] if rng.random() < 0.7 else None
        offset = rng.normal(0, 3) // 1 if whole else rng.normal(0, 3)
        maps.append(WeightMap(box_weights[1:, 1:], ring, rng.random(), limits, offset))
    return maps + maps[:3]  # copies tie with their originals


@pytest.mark.parametrize("max_queue", [MAX_QUEUE, 40, 0])
@pytest.mark.parametrize("seed", range(8))
def test_one_queue_gives_the_top_of_all_maps(seed, max_queue):
    maps = random_maps(np.random.default_rng(seed), whole=seed % 2)
    for top, per_image, floor in [(1, 1, -np.inf), (10, 3, -np.inf), (1000, 3, -np.inf), (1000, 2, 8.0)]:
        expected = [
            (score, position, box)
            for position, each in enumerate(maps)
            for score, box in Sweep(*each[:4]).best(per_image, floor, each.offset)
        ]
        expected.sort(key=lambda row: -row[0])
        assert expected
        assert top_boxes(maps, top, per_image, floor, max_queue).found == expected[:top]


def test_maps_with_a_hopeless_offset_are_never_split():
    weights = np.random.default_rng(0).normal(size=(9, 9))
    maps = [WeightMap(weights, weights.T, 0.5, offset=offset) for offset in (-1e3, 0, -1e3, 1)]
    found, n_pruned = top_boxes(maps, 2)
    assert [position for _, position, _ in found] == [3, 1]
    assert n_pruned == 2


def test_nothing_to_find():
    assert top_boxes([], 5) == ([], 0)
    assert top_boxes([WeightMap(np.ones((2, 2)), None, 0, Limits(min_width=3))], 5) == ([], 1)
