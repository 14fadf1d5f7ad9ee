import itertools
import math
from dataclasses import astuple, replace
from functools import cache

import numpy as np
import pytest

from ctxdask.core.boxes import MOST_PER_IMAGE, Boxes, pairwise_iou
from ctxdask.core.errors import InputError, StoreError
from ctxdask.core.scene import TrainingSet
from ctxdask.localize.calibration import heavy_tailed_sigmoid, log_odds_below
from ctxdask.localize.model import ExactSearcher
from ctxdask.localize.top_k import MAX_IOU
from ctxdask.localize.training import VERSION
from ctxdask.localize.training_data import labelled_grids
from tests.localize.grids import LABELS, RULE, example, examples, train

MODELS = {"default": {}, "paper": {"preset": "paper"}}
SHAPES = [(6, 8), (1, 9), (7, 6), (1, 1), (6, 8), (5, 1), (6, 7), (8, 8)]
SCENES = [example(f"s{number}", shape).scene for number, shape in enumerate(SHAPES)]
SCENES += SCENES[:3]  # copies tie


@cache
def searcher(model):
    return ExactSearcher(train(examples("t", 24), **MODELS[model]))


@cache
def every_box(model, position, label):
    found = searcher(model)
    score_maps = found.scorer.score_maps(found.scorer.prepare(SCENES[position]), label).rounded()
    theta, rows = found.fitted["theta"][label], []
    spans = (itertools.combinations(range(cells + 1), 2) for cells in score_maps.box.shape)
    for (y0, y1), (x0, x1) in itertools.product(*spans):
        score = score_maps.offset + score_maps.box[y0:y1, x0:x1].sum(dtype=float)
        if score_maps.ring is not None:
            dy, dx = (math.floor(theta * side + 0.5) for side in (y1 - y0, x1 - x0))
            score += score_maps.ring[max(y0 - dy, 0) : y1 + dy, max(x0 - dx, 0) : x1 + dx].sum(dtype=float)
            score -= score_maps.ring[y0:y1, x0:x1].sum(dtype=float)
        rows.append(
            (
                x0,
                y0,
                x1,
                y1,
                score + (0 if score_maps.sizes is None else float(score_maps.sizes[y1 - y0, x1 - x0])),
            )
        )
    table = np.array(rows)
    return Boxes.of(10 * table[:, :4], label, found.final_scores(label, table[:, 4]), position)


def brute_force(model, per_image, top=None, judged=None):
    tables = []
    for label in range(2):
        kept = []
        for position in range(len(SCENES)):
            left = every_box(model, position, label)
            if judged is not None:
                seen = judged[position].box[judged[position].label == label]
                left = left[(pairwise_iou(left.box, seen) <= MAX_IOU).all(axis=1)]
            for _ in range(per_image):
                kept.append(left[left.ranking()[:1]])
                left = left[(pairwise_iou(left.box, kept[-1].box) <= MAX_IOU).all(axis=1)]
        joined = Boxes.join(kept)
        tables.append(joined[joined.ranking()[:top]])
    return Boxes.join(tables)


def assert_same(first, second):
    for one, other in zip(astuple(first), astuple(second), strict=True):
        np.testing.assert_array_equal(one, other)


@pytest.mark.parametrize("method", ["auto", "ess"])
@pytest.mark.parametrize("model", MODELS)
class TestExactness:
    @pytest.mark.parametrize(("per_image", "top"), [(1, None), (3, None), (1, 1), (3, 2), (2, 7), (3, 500)])
    def test_the_top_equals_brute_force(self, model, method, per_image, top):
        found, stats = searcher(model).search(SCENES, per_image=per_image, method=method, top=top)
        assert_same(found, brute_force(model, per_image, top))
        assert stats["pairs"] == 2 * len(SCENES)

    @pytest.mark.parametrize("block", [1, 4])
    def test_blocks_that_share_floors_give_the_same_top(self, model, method, block):
        floors, best = np.full(2, -np.inf), [Boxes.of(), Boxes.of()]
        for start in reversed(range(0, len(SCENES), block)):
            scenes = SCENES[start : start + block]
            found = searcher(model).search(scenes, per_image=2, method=method, top=3, floors=floors)[0]
            found.image[:] += start
            for label in range(2):
                joined = Boxes.join([best[label], found[found.label == label]])
                best[label] = joined[joined.ranking()[:3]]
                floors[label] = best[label].score[-1] if len(best[label]) == 3 else -np.inf
        assert_same(Boxes.join(best), brute_force(model, 2, 3))

    def test_a_floor_keeps_exactly_the_boxes_that_reach_it(self, model, method):
        everything = brute_force(model, 3)
        for rank in range(0, 24, 3):
            floors = np.array([everything.score[everything.label == label][rank] for label in range(2)])
            found = searcher(model).search(SCENES, per_image=3, method=method, floors=floors)[0]
            assert_same(found, everything[everything.score >= floors[everything.label]])

    def test_a_floor_out_of_reach_discards_every_image(self, model, method):
        found, stats = searcher(model).search(SCENES, per_image=3, method=method, floors=np.full(2, 1e6))
        assert not len(found)
        assert stats["discarded"] == stats["pairs"]

    def test_judged_boxes_are_left_out(self, model, method):
        first = brute_force(model, 1, 4)
        judged = [first[first.image == position] for position in range(len(SCENES))]
        found = searcher(model).search(SCENES, per_image=2, method=method, top=6, judged=judged)[0]
        assert_same(found, brute_force(model, 2, 6, judged))

    def test_no_scenes_give_no_boxes(self, model, method):
        assert not len(searcher(model).search([], per_image=1, method=method, top=3)[0])


@pytest.mark.parametrize("log_odds", [-2000, -40, -3, 0, 3, 40, 300])
def test_probabilities_keep_the_smallest_difference_of_scores(log_odds):
    lower, higher = heavy_tailed_sigmoid([log_odds, log_odds + 0.1 * 2**-20])
    assert 0 < lower < higher < 1
    assert log_odds - 0.01 * (1 + abs(log_odds)) < log_odds_below(lower) < log_odds


@pytest.mark.parametrize("method", ["auto", "ess"])
def test_the_most_boxes_an_image_are_exact_and_more_are_refused(method):
    found = searcher("default").search(SCENES, per_image=MOST_PER_IMAGE, method=method)[0]
    expected = brute_force("default", MOST_PER_IMAGE)
    np.testing.assert_allclose(found.box, expected.box)
    np.testing.assert_allclose(found.score, expected.score)
    with pytest.raises(InputError, match="1 to 1,000"):
        searcher("default").search(SCENES, per_image=MOST_PER_IMAGE + 1)


def test_a_newer_model_is_refused_and_an_older_one_keeps_its_scores_but_is_not_calibrated():
    fitted = searcher("default").fitted
    with pytest.raises(StoreError, match="newer release"):
        ExactSearcher(replace(fitted, info={**fitted.info, "version": VERSION + 1}))
    info = {key: value for key, value in fitted.info.items() if key != "version"} | {"calibrated": True}
    older = ExactSearcher(replace(fitted, info=info))
    scores = older.search(SCENES, per_image=1)[0].score
    np.testing.assert_array_equal(scores, searcher("default").search(SCENES, per_image=1)[0].score)
    assert 0 < scores.min() < scores.max() < 1
    assert not older.calibrated


def test_a_group_shares_a_fold():
    known = tuple(replace(each, group=str(n // 4)) for n, each in enumerate(examples("t", 24)))
    images = labelled_grids(TrainingSet(known, LABELS), 0, RULE, searcher("default").features)
    assert len({(image.position // 4, image.fold) for image in images}) == 6
    assert {image.fold for image in images} == {0, 1, 2}
