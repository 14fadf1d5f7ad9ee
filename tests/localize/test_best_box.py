"""Both exact searches of one map, against scoring every box."""

import itertools
import math

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from ctxdask.core.boxes import pairwise_iou
from ctxdask.core.errors import InputError
from ctxdask.localize import ess
from ctxdask.localize.best_box import best_box
from ctxdask.localize.sweep import Limits, Sweep

METHODS = ["auto", "ess"]
THETAS = [0, 0.1, 0.207, 0.5, 1 / math.sqrt(2), 1, 2.5, 1e18]
SHAPES = [(1, 1), (1, 23), (19, 1), (2, 2), (5, 9), (8, 8), (17, 12), (13, 26), (33, 37)]
MAPS = {
    "noise": lambda rng, shape: rng.normal(size=shape),
    "negative": lambda rng, shape: -0.01 - rng.random(shape),
    "positive": lambda rng, shape: rng.random(shape),
    "drift": lambda rng, shape: rng.normal(rng.normal(0, 0.3), size=shape).astype(np.float32),
    "zeros": lambda rng, shape: np.zeros(shape),
    "constant": lambda rng, shape: np.full(shape, rng.choice([-1, 1])),
    "ties": lambda rng, shape: rng.integers(-1, 2, shape),
    "sparse": lambda rng, shape: rng.integers(-3, 4, shape) * (rng.random(shape) < 0.05),
    "near ties": lambda rng, shape: rng.integers(-1, 2, shape) + rng.integers(-9, 10, shape) / 2**32,
}


def every_box(box_weights, ring_weights, theta, limits=None):
    """The scores and boxes that the limits allow, best first, ties by box."""
    h, w = box_weights.shape
    spans = [np.array(list(itertools.combinations(range(side + 1), 2))) for side in (h, w)]
    reach = [np.floor(theta * (span[:, 1:] - span[:, :1]) + 0.5) for span in spans]

    def total(weights, margins):
        rows, columns = (
            (np.arange(side) >= span[:, :1] - margin) & (np.arange(side) < span[:, 1:] + margin)
            for side, span, margin in zip((h, w), spans, margins, strict=True)
        )
        return (rows @ weights.astype(float) @ columns.T).ravel()

    scores = total(box_weights, (0, 0))
    if ring_weights is not None:
        scores += total(ring_weights, reach) - total(ring_weights, (0, 0))
    (y0, y1), (x0, x1) = np.repeat(spans[0], len(spans[1]), 0).T, np.tile(spans[1], (len(spans[0]), 1)).T
    boxes = np.stack([x0, y0, x1, y1], 1)
    if limits is not None:
        if limits.size_scores is not None:
            scores += limits.size_scores[y1 - y0, x1 - x0]
        scores[(y1 - y0 < limits.min_height) | (y1 - y0 > (limits.max_height or h))] = -np.inf
        scores[(x1 - x0 < limits.min_width) | (x1 - x0 > (limits.max_width or w))] = -np.inf
        if limits.avoid is not None:
            scores[(pairwise_iou(boxes, limits.avoid) > limits.max_iou).any(1)] = -np.inf
    order = np.lexsort((y1, x1, y0, x0, -scores))[: np.isfinite(scores).sum()]
    return scores[order], boxes[order]


def random_limits(rng, h, w):
    def sometimes(value, otherwise=None):
        return value if rng.random() < 0.4 else otherwise

    sizes = np.where(rng.random((h + 1, w + 1)) < 0.2, -np.inf, rng.integers(-8, 9, (h + 1, w + 1)) / 2)
    corners = np.sort(rng.integers(0, [2 * w + 1, 2 * h + 1], (rng.integers(0, 5), 2, 2)), 1) / 2
    return Limits(
        min_height=sometimes(int(rng.integers(1, h // 2 + 2)), 1),
        max_height=sometimes(int(rng.integers(1, h + 3))),
        min_width=sometimes(int(rng.integers(1, w // 2 + 2)), 1),
        max_width=sometimes(int(rng.integers(1, w + 3))),
        size_scores=sometimes(sizes),
        avoid=sometimes(corners.reshape(-1, 4)),
        max_iou=rng.choice([0, 0.1, 0.3, 0.5, 0.8]),
    )


def best_by_sweep(box_weights, ring_weights, theta, floor, limits):
    return next(iter(Sweep(box_weights, ring_weights, theta, limits).best(1, floor)), None)


def best_by_ess(box_weights, ring_weights, theta, floor, limits):
    found = ess.top_boxes([ess.WeightMap(box_weights, ring_weights, theta, limits)], 1, 1, floor).found
    return next(((score, box) for score, _, box in found), None)


def cases(kind, ring, repeats):
    rng = np.random.default_rng(list(MAPS).index(kind))
    for shape in SHAPES:
        for _ in range(repeats if shape != SHAPES[-1] else 1):
            box_weights, ring_weights = MAPS[kind](rng, shape), MAPS[kind](rng, shape)
            yield rng, box_weights, ring_weights if ring else None, rng.choice(THETAS)


@pytest.mark.parametrize("ring", [False, True])
@pytest.mark.parametrize("kind", MAPS)
def test_best_box_is_the_first_of_the_best(kind, ring):
    for _, box_weights, ring_weights, theta in cases(kind, ring, 5):
        scores, boxes = every_box(box_weights, ring_weights, theta)
        score, box = best_box(box_weights, ring_weights, theta)
        assert box == tuple(boxes[0])
        assert score == pytest.approx(scores[0], rel=1e-9, abs=1e-12)
        assert best_box(box_weights, ring_weights, theta, "ess") == (score, box)


@pytest.mark.parametrize("ring", [False, True])
@pytest.mark.parametrize("kind", MAPS)
def test_limits_floors_bounds_and_later_boxes(kind, ring):
    for rng, *weights in cases(kind, ring, 5):
        limits = random_limits(rng, *weights[0].shape)
        scores, boxes = every_box(*weights, limits)
        found = Sweep(*weights, limits).best(count := rng.choice([4, 60]))
        for score, box in found:
            assert box == tuple(boxes[0])
            assert score == pytest.approx(scores[0], abs=1e-9)
            apart = pairwise_iou(boxes, boxes[:1])[:, 0] <= limits.max_iou
            scores, boxes = scores[apart], boxes[apart]
        assert len(found) == count or not len(boxes)
        if found:
            assert Sweep(*weights, limits).best(count, found[-1][0]) == found
        best = found[0] if found else None
        for best_above in (best_by_sweep, best_by_ess):
            assert best_above(*weights, -np.inf, limits) == best
            if best:
                assert best_above(*weights, best[0], limits) == best
                assert best_above(*weights, np.nextafter(best[0], np.inf), limits) is None
        assert Sweep(*weights, limits).upper_bound() >= (best[0] if best else -np.inf)


@pytest.mark.parametrize("seed", range(6))
def test_the_methods_agree_on_larger_smooth_maps(seed):
    rng = np.random.default_rng(seed)
    for _ in range(8):
        h, w = rng.integers(20, 70, 2)
        maps = gaussian_filter(rng.normal(size=(2, h, w)), (0, 1, 1)) + rng.normal(0, 0.05, (2, 1, 1))
        theta, limits = rng.choice(THETAS), random_limits(rng, h, w)
        assert best_box(maps[0]) == best_box(maps[0], method="ess")
        expected = ess.top_boxes([ess.WeightMap(*maps, theta, limits)], 2, 2).found
        assert Sweep(*maps, theta, limits).best(2) == [(score, box) for score, _, box in expected]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("scale", [1e-200, 1e-9, 1e12, 1e200])
def test_the_scale_of_the_weights_does_not_matter(scale, method):
    maps = np.random.default_rng(0).normal(size=(2, 14, 19))
    score, box = best_box(*maps)
    assert best_box(*maps * scale, method=method) == (pytest.approx(score * scale, rel=1e-12, abs=0), box)


def test_a_small_score_keeps_its_precision():
    weights = np.full((40, 50), -1000.0)
    weights[7, 9] = -1e-9
    assert best_box(weights) == (-1e-9, (9, 7, 10, 8))


def test_any_array_like_is_a_map():
    weights = np.random.default_rng(0).integers(-5, 5, (9, 12))
    frozen = weights.astype(float)
    frozen.flags.writeable = False
    strided = np.repeat(weights, 2, axis=1)[:, ::2]
    for given in (weights.tolist(), weights.astype(np.float16), np.asfortranarray(weights), strided, frozen):
        assert best_box(given, given[::-1], 1) == best_box(weights * 1.0, weights[::-1] * 1.0, 1.0)
    assert best_box(np.eye(2, dtype=bool)) == (2.0, (0, 0, 2, 2))
    assert best_box([[-1, 2, 3], [-4, 1, -9]]) == (5.0, (1, 0, 3, 1))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([1, 2],), r"\(h, w\)"),
        ((np.zeros((0, 3)),), r"\(0, 3\)"),
        ((np.zeros((1, 2**15)),), "32767"),
        (([[1, 2], [3]],), "numbers"),
        (([["a"]],), "numbers"),
        (([[1, 2]], [[1], [2]]), "ring_weights has shape"),
        (([[1, np.nan]],), "finite"),
        (([[1, -np.inf]],), "finite"),
        ((np.ones((5, 5)), np.diag([0, np.nan, 0, 0, 0])), "finite"),
        (([[1]], [[1]], -0.1), "theta"),
        (([[1]], [[1]], np.nan), "theta"),
    ],
)
def test_bad_maps_are_refused(arguments, cause, method):
    with pytest.raises(InputError, match=cause):
        best_box(*arguments, method=method)


def test_bad_options_are_refused():
    with pytest.raises(InputError, match="method"):
        best_box([[1]], method="fast")
    for limits in (Limits(size_scores=np.zeros((1, 1))), Limits(size_scores=np.full((2, 2), np.nan))):
        with pytest.raises(InputError, match="size_scores"):
            Sweep([[1]], None, 0, limits)
    with pytest.raises(InputError, match="max_iou"):
        Sweep([[1]], None, 0, Limits(max_iou=-1))
