"""The small numerical parts, each against a plain version or scikit-learn."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

from ctxdask.core.boxes import pairwise_iou
from ctxdask.fewshot.cells import pool_boxes, pool_rings
from ctxdask.fewshot.linear import fit_logistic, fit_ridge
from ctxdask.fewshot.proposals import iou_table, suppress
from ctxdask.fewshot.weighting import Outcomes, calibration_error
from ctxdask.metrics.calibration import calibration


def random_boxes(rng, count, reach):
    corners = rng.uniform(0, reach, (count, 2))
    return np.hstack([corners, corners + rng.uniform(0.3, 4, (count, 2))])


def test_logistic_and_ridge_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(300, 6)), rng.uniform(0.2, 2, 300)
    y = x @ rng.normal(size=6) + rng.normal(size=300) > 0.5
    peer = LogisticRegression(C=0.5, tol=1e-10).fit(x, y, weights)
    np.testing.assert_allclose(fit_logistic(x, y, weights, 2), [*peer.coef_[0], *peer.intercept_], atol=5e-3)
    np.testing.assert_allclose(fit_logistic(x, y, weights, 1e9, np.arange(6.0))[:6], range(6), atol=1e-3)
    peer = Ridge(alpha=0.1 * 300).fit(x, weights)
    np.testing.assert_allclose(fit_ridge(x, weights[:, None], 0.1)[:, 0], [*peer.coef_, peer.intercept_])


def test_pooling_agrees_with_sums_over_fine_points():
    rng = np.random.default_rng(1)
    cells, boxes = rng.normal(size=(9, 10, 3)).astype(np.float32), random_boxes(rng, 8, 5)
    fine = np.repeat(np.repeat(cells, 100, axis=0), 100, axis=1)
    y, x = (np.indices(fine.shape[:2]) + 0.5) / 100
    for box, mean, ring in zip(boxes, pool_boxes(cells, boxes), pool_rings(cells, boxes, 0.5), strict=True):
        width, height = box[2:] - box[:2]
        across, down = abs(2 * x - box[0] - box[2]) / width, abs(2 * y - box[1] - box[3]) / height
        weights = np.maximum(1 - across**2, 0) * np.maximum(1 - down**2, 0)
        np.testing.assert_allclose(mean, np.tensordot(weights, fine, 2) / weights.sum(), atol=0.01)
        around = (np.maximum(across, down) > 1) & (np.maximum(across, down) < 2)
        np.testing.assert_allclose(ring, fine[around].sum(axis=0) / (3e4 * width * height), atol=0.03)


@pytest.mark.parametrize("count", [0, 5, 400])
@pytest.mark.parametrize("most", [3, 1000])
def test_suppression_is_greedy(count, most):
    boxes = random_boxes(np.random.default_rng(count), count, 20)
    overlaps, kept = pairwise_iou(boxes, boxes), []
    np.testing.assert_allclose(iou_table(boxes, boxes), overlaps, atol=1e-6)
    for row in range(count):
        if (overlaps[row, kept] <= 0.3).all():
            kept.append(row)
    assert suppress(boxes, 0.3, most).tolist() == kept[:most]


def test_the_calibration_error_is_the_reported_one_with_weights():
    rng = np.random.default_rng(2)
    scores, repeats = rng.random(50_000), rng.integers(1, 4, 50_000)
    correct = rng.random(50_000) < scores**2
    expected = calibration(np.repeat(scores, repeats), np.repeat(correct, repeats).astype(int)).error
    assert calibration_error([Outcomes(np.zeros(2), scores, correct, repeats)]) == pytest.approx(
        expected, abs=1e-3
    )


def test_a_few_boxes_cannot_show_that_scores_are_calibrated():
    def error(count):
        return calibration_error(
            [Outcomes(np.zeros(2), np.full(count, 0.5), np.arange(count) % 2, np.ones(count))]
        )

    assert error(20) > 0.05 > error(2000)
