import numpy as np
import pytest
from scipy.special import expit, logsumexp
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression
from statsmodels.nonparametric.kernel_density import KDEMultivariate

from ctxdask.core.fitted import arrays
from ctxdask.fusion.boosted import MAX_ROWS, informative_rows
from ctxdask.fusion.calibration import detector_log_odds, fit_calibration, unit_scores
from ctxdask.fusion.inputs import probability
from ctxdask.fusion.perko import KernelFusion
from ctxdask.learners.boosting import RATE, fit_trees, tree_contributions
from ctxdask.learners.kde import binned_mixture, log_density, silverman
from ctxdask.learners.logistic import fit_logistic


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


def test_dense_points_are_merged_and_far_tails_stay_exact():
    points = np.random.default_rng(0).normal(size=(50_000, 2))
    mixture, at = binned_mixture(points, silverman(points)), np.array([[0.0, 0], [9, 0], [-6, 6]])
    assert mixture.shape[1] < 4000
    exact = logsumexp(norm.logpdf(at[:, None], points, silverman(points)).sum(axis=2), axis=1, b=1 / 50_000)
    np.testing.assert_allclose(log_density(mixture, at), exact, rtol=1e-5, atol=2e-3)


def test_a_constant_column_changes_little():
    correct = np.arange(100) < 50
    scores = np.column_stack([correct + np.linspace(0, 0.1, 100), np.full(100, 0.5)])
    found = KernelFusion().fit(scores, correct).predict_proba(np.array([[1.02, 0.7], [0.07, 0.5]]))
    np.testing.assert_allclose(found[:, 1], [1, 0], atol=1e-3)


def test_logistic_against_scikit_learn():
    random = np.random.default_rng(0)
    columns, label, weight = random.normal(size=(3000, 4)), random.integers(3, size=3000), random.random(3000)
    correct = random.random(3000) < expit(columns @ [1, -2, 0, 0.5] + label - 2)
    weights, offsets = fit_logistic(columns, label, 3, np.zeros(3000), correct, weight, 10.0)
    oracle = LogisticRegression(C=0.1, tol=1e-8).fit(np.hstack([columns, np.eye(3)[label]]), correct, weight)
    np.testing.assert_allclose(weights, oracle.coef_[0, :4], atol=1e-3)
    np.testing.assert_allclose(offsets, oracle.coef_[0, 4:] + oracle.intercept_, atol=5e-3)


def test_a_trees_first_split_is_the_best_of_all():
    random = np.random.default_rng(0)
    values = random.integers(12, size=2000).astype(np.float32)
    correct = random.random(2000) < expit(np.sin(values / 2))
    trees = fit_trees(values[:, None], np.zeros(2000), correct, np.ones(2000), 1, random)

    def leaves(threshold):
        sides = values <= threshold, values > threshold
        return np.array([[np.sum(correct[side] - 0.5), side.sum() / 4 + 20] for side in sides]).T

    best = max(range(11), key=lambda threshold: np.sum(leaves(threshold)[0] ** 2 / leaves(threshold)[1]))
    assert trees.threshold[0, 0] == best
    np.testing.assert_allclose(trees.value[0, 1:3], RATE * leaves(best)[0] / leaves(best)[1])


def test_trees_learn_an_interaction_and_credit_its_columns():
    random = np.random.default_rng(0)
    columns = random.normal(size=(8000, 5)).astype(np.float32)
    true_log_odds = 3.0 * ((columns[:, 1] > 0) & (columns[:, 3] > -0.5)) - 1
    correct = random.random(8000) < expit(true_log_odds)
    trees = fit_trees(columns[:6000], np.zeros(6000), correct[:6000], np.ones(6000), 150, random)
    contributions = tree_contributions(trees, columns[6000:])
    assert np.abs(contributions.sum(axis=1) + trees.value[:, 0].sum() - true_log_odds[6000:]).mean() < 0.25
    assert contributions.std(axis=0)[[1, 3]].min() > 4 * contributions.std(axis=0)[[0, 2, 4]].max()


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
