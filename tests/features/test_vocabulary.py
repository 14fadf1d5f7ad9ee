import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

from ctxdask.features.codebook import assign_words, fit_codebook
from ctxdask.features.projection import STEP, UNIT, channel_scales, fit_projection, project


def test_a_word_is_the_nearest_in_the_nearest_branch():
    samples, new = np.random.default_rng(0).random((2, 2000, 16), np.float32)
    codebook = fit_codebook(samples, 90, seed=0)
    assert len(codebook["centres"]) == 90
    branch_of_word = np.repeat(np.arange(len(codebook["branches"])), codebook["branch_words"])
    allowed = cdist(new, codebook["branches"]).argmin(axis=1)[:, None] == branch_of_word
    plain = np.where(allowed, cdist(new, codebook["centres"]), np.inf).argmin(axis=1)
    np.testing.assert_array_equal(assign_words(codebook, new), plain)


@pytest.mark.parametrize("distinct", [1, 2, 30])
def test_with_few_descriptors_each_is_its_own_word(distinct):
    points = np.random.default_rng(0).random((distinct, 8), np.float32)
    codebook = fit_codebook(np.tile(points, (5, 1)), 3000, seed=0)
    np.testing.assert_allclose(codebook["centres"][assign_words(codebook, points)], points, atol=1e-6)


def test_projection_whitens_and_its_scales_restore_distances():
    samples = np.random.default_rng(0).normal(3, np.linspace(5, 0.5, 140), (3000, 140))
    fitted = fit_projection(samples)
    stored = project(fitted, samples)
    assert stored.dtype == np.int8
    assert not (stored % STEP).any()
    np.testing.assert_allclose(np.cov(stored[:, :140].T / UNIT), np.eye(140), atol=0.02)
    restored = stored[:50] * channel_scales(fitted)
    np.testing.assert_allclose(pdist(restored), pdist(samples[:50]), rtol=0.04)
    assert project(fitted, 1000 * samples).max() == 125


def test_projection_of_a_tiny_sample_leaves_unspanned_directions_at_zero():
    samples, new = np.random.default_rng(0).normal(size=(2, 4, 384))
    stored = project(fit_projection(samples), new[None])
    assert stored[..., :3].any()
    assert not stored[..., 3:].any()
