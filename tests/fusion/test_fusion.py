import numpy as np
import pytest
from scipy.special import expit
from statsmodels.nonparametric.kernel_density import KDEMultivariate

from ctxdask.core.fitted import arrays
from ctxdask.fusion.boosted import MAX_ROWS, informative_rows
from ctxdask.fusion.calibration import detector_log_odds, fit_calibration, unit_scores
from ctxdask.fusion.inputs import probability
from ctxdask.fusion.perko import KernelFusion
from ctxdask.learners.kde import silverman


def statsmodels_density(points, at):
    return KDEMultivariate(points, "c" * points.shape[1], silverman(points)).pdf(at)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(("dimensions", "joint"), [(1, True), (2, True), (4, True), (6, True), (3, False)])
def test_probabilities_against_statsmodels(dimensions, joint):
    random = np.random.default_rng(dimensions)
    correct = random.random(20_200) < 0.3
    scores = random.normal(0.3 + 0.3 * correct[:, None], 0.15, (20_200, dimensions)) + random.normal(
        0, 0.1, (20_200, 1)
    )
    at, scores, correct = scores[:200].clip(0, 1), scores[200:].clip(0, 1), correct[200:]
    groups = [slice(None)] if joint else [[d] for d in range(dimensions)]
    true, false = (
        rows.mean() * np.prod([statsmodels_density(scores[rows][:, g], at[:, g]) for g in groups], axis=0)
        for rows in (correct, ~correct)
    )
    found = KernelFusion(joint).fit(scores, correct).predict_proba(at)
    np.testing.assert_allclose(found[:, 1], true / (true + false), atol=0.005)
    np.testing.assert_allclose(found.sum(axis=1), 1)


def test_a_constant_column_changes_little():
    correct = np.arange(100) < 50
    scores = np.column_stack([correct + np.linspace(0, 0.1, 100), np.full(100, 0.5)])
    found = KernelFusion().fit(scores, correct).predict_proba(np.array([[1.02, 0.7], [0.07, 0.5]]))
    np.testing.assert_allclose(found[:, 1], [1, 0], atol=1e-3)


def test_the_sample_of_rows_is_capped_and_unbiased():
    random = np.random.default_rng(0)
    log_odds = random.normal(-4, 3, 500_000)
    correct = random.random(500_000) < expit(log_odds)
    rows, weight = informative_rows(log_odds, correct, random)
    assert len(rows) < 1.02 * MAX_ROWS
    assert (weight.sum(), weight @ correct[rows]) == pytest.approx((500_000, correct.sum()), rel=0.03)


def test_the_detectors_calibration_is_right_and_rises_strictly():
    random = np.random.default_rng(0)
    margin, label = random.normal(size=120_000), random.integers(2, size=120_000)
    chance = expit(2 * margin - 2 + label)
    model = arrays(fit_calibration(np.exp(margin), label, random.random(120_000) < chance, 2))
    assert np.abs(expit(detector_log_odds(model, np.exp(margin), label)) - chance).mean() < 0.01
    anywhere = np.sinh(np.linspace(-12, 12, 2001))
    assert np.all(np.diff(probability(detector_log_odds(model, anywhere, np.zeros(2001, int)))) > 0)
    assert np.all(np.diff(unit_scores(model, anywhere), prepend=0) > 0)
