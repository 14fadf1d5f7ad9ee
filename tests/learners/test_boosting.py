import numpy as np
from scipy.special import expit

from ctxdask.learners.boosting import RATE, fit_trees, tree_contributions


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
