"""Suppression, operating points and the debiased calibration error, against plain versions."""

import numpy as np
import pytest

from ctxdask.core.boxes import Boxes, pairwise_iou
from ctxdask.metrics.calibration import calibration
from ctxdask.metrics.comparison import Scorer
from ctxdask.metrics.matching import match
from ctxdask.metrics.settings import EvaluateSettings
from ctxdask.metrics.suppression import soft_nms, suppressors


def scattered(seed, count=200):
    random = np.random.default_rng(seed)
    corners, (label, image) = random.uniform(0, 25, (count, 2)), random.integers(3, size=(2, count))
    return Boxes.of(np.hstack([corners, corners + 30]), label, random.random(count), image)


def test_hard_and_soft_suppression():
    boxes = scattered(0)
    same = (boxes.label[:, None] == boxes.label) & (boxes.image[:, None] == boxes.image)
    overlaps, kept, winners = pairwise_iou(boxes.box, boxes.box) * same, [], np.zeros(200, int)
    for row in boxes.ranking():
        winners[row] = next((other for other in kept if overlaps[row, other] > 0.5), row)
        kept += [row] * int(winners[row] == row)
    np.testing.assert_array_equal(suppressors(boxes, 0.5), winners)
    scores, left = boxes.score.copy(), list(range(200))
    while left:
        left.remove(best := max(left, key=scores.__getitem__))
        scores[left] *= np.exp(-(overlaps[best, left] ** 2) / 0.5)
    np.testing.assert_allclose(soft_nms(boxes), scores)


@pytest.mark.parametrize("seed", range(3))
def test_gains_at_equal_recall_and_precision_against_trying_every_threshold(seed):
    truth, rule = scattered(9, 40), EvaluateSettings()
    before, after = scattered(seed), scattered(seed + 3, 300)
    before.score[:] = before.score.round(1)  # a threshold cannot part ties

    def counts(boxes):
        outcome = match(truth, boxes, rule)
        return [tuple(np.sum(outcome[boxes.score >= t] == kind) for kind in (1, 0)) for t in boxes.score]

    scorer = Scorer(truth, "abc", rule, np.ones(3, bool), np.arange(3), 0)
    correct, false = point = scorer.measures(before).best_point
    assert point == max(counts(before), key=lambda pair: pair[0] / (sum(pair) + 40))
    removed = false - min(f for c, f in counts(after) if c >= correct)
    gained = max((c for c, f in counts(after) if c * false >= f * correct), default=0) - correct
    gains = scorer.measures(after, point).at_equal
    assert (gains["false_removed"], gains["objects_gained"]) == (removed, gained)


def test_the_debiased_error_ignores_sampling_and_sees_a_real_gap():
    random = np.random.default_rng(0)
    scores = random.uniform(0.2, 1, (200, 300))
    exact, high = (
        [calibration(each, random.random(300) < each - gap) for each in scores] for gap in (0, 0.1)
    )
    assert (
        np.mean([each.debiased_error for each in exact]) < 0.025 < 0.045 < np.mean([e.error for e in exact])
    )
    assert np.mean([each.debiased_error for each in high]) == pytest.approx(0.1, abs=0.015)
