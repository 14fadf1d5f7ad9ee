import numpy as np
import pytest
from scipy.ndimage import map_coordinates
from scipy.stats import norm

from ctxdask.context.cooccurrence import Cooccurrence
from ctxdask.context.horizon import HORIZONS, fit_ground_plane, horizon_posteriors
from ctxdask.context.pooling import grid_means
from ctxdask.context.prior import ContextSVM, to_unit
from ctxdask.context.sampling import radial_samples
from ctxdask.learners.kde import silverman


@pytest.mark.parametrize("scaled", [True, False])
def test_radial_samples_against_scipy(scaled):
    layer = np.random.default_rng(0).random((30, 40, 3))
    boxes = np.array([[100.0, 80, 130, 140], [-20, 250, 30, 320]])
    expected = [
        map_coordinates(
            layer[..., channel],
            [
                [((y0 + y1) / 2 + r * np.sin(angle)) / 10 - 0.5],
                [((x0 + x1) / 2 + r * np.cos(angle)) / 10 - 0.5],
            ],
            order=1,
            mode="nearest",
        )
        for x0, y0, x1, y1 in boxes
        for r in np.array([0.03, 0.05, 0.1, 0.15, 0.2]) * (8 * (y1 - y0) if scaled else 500)
        for angle in np.radians(np.arange(0, 360, 30))
        for channel in range(3)
    ]
    samples = radial_samples(layer, (400, 300), boxes, scaled)
    np.testing.assert_allclose(samples, np.reshape(expected, (2, 180)), atol=0.03)


def test_more_boxes_than_opencv_reads_at_once():
    layer = np.random.default_rng(0).random((6, 8, 1))
    samples = radial_samples(layer, (8, 6), np.tile([2.0, 2, 4, 4], (40_000, 1)))
    assert np.all(samples == samples[0])


@pytest.mark.parametrize("channels", [1, 3, 128])
def test_grid_means_against_slicing_pixels(channels):
    layer = np.random.default_rng(0).normal(size=(6, 8, channels))
    pixels = layer.repeat(8, axis=0).repeat(8, axis=1)
    means = grid_means(layer, (64, 48), np.array([[3.0, 5, 23, 45]]), (-1, -0.5, 0, 0.5, 1), (0, 1, 2))[0]
    expected = [
        [pixels[y0:y1, x0:x1].mean((0, 1)) for x0, x1 in [(0, 3), (3, 13), (13, 23)]]
        for y0, y1 in [(5, 45), (45, 48)]
    ]
    np.testing.assert_allclose(means[:, 1:], expected, atol=1e-4)
    assert not means[:, 0].any()


def test_the_svm_separates_and_is_standardised():
    random = np.random.default_rng(0)
    is_object = np.arange(600) < 100
    vectors = random.normal(size=(600, 10)) + 50 + 4 * np.outer(is_object, np.eye(10)[3])
    svm = ContextSVM().fit(vectors, is_object)
    output = svm.decision_function(vectors)
    assert (output.mean(), output.std()) == pytest.approx((0, 1), abs=1e-6)
    assert svm.coef_[3] > 0.95 * np.linalg.norm(svm.coef_)
    assert np.all(ContextSVM().fit(vectors[:100], is_object[:100]).decision_function(vectors) == 0)
    np.testing.assert_allclose(to_unit(np.array([-9, -1.5, 0, 3, 9])), [0, 0.25, 0.5, 1, 1])


@pytest.mark.parametrize("dimensions", [1, 2])
def test_votes_follow_the_exact_kernel_density(dimensions):
    random = np.random.default_rng(0)
    offsets, asked = random.normal([0.1, -0.2], [0.25, 0.1], (2, 400, 2))
    fitted = Cooccurrence(dimensions).fit(offsets, np.tile([0, 1], (400, 1)), np.array([400, 400]))
    votes = fitted.votes(np.vstack([np.zeros((2, 2)), asked]), np.r_[0, np.ones(401, int)], 2)[2:]
    points, at = offsets[:, -dimensions:], asked[:, -dimensions:]
    exact = norm.pdf(at[:, None], points, silverman(points)).prod(axis=2).mean(axis=1)
    assert np.abs(votes[:, 0] - exact / exact.max()).mean() < 0.04
    assert not votes[:, 1].any()


def test_the_ground_plane_is_recovered_despite_outliers():
    random = np.random.default_rng(0)
    image, height = np.arange(400) // 5, random.uniform(0.05, 0.3, 400)
    foot = random.uniform(0.2, 0.6, 80)[image] + 1.7 * height
    foot[::25] -= 0.3
    plane = fit_ground_plane(foot, height, np.zeros(400, int), image, 2)
    np.testing.assert_allclose(plane.slope, [1.7, 1], atol=0.08)


def test_sure_boxes_set_the_horizon_for_the_others_only():
    votes, spreads = np.array([0.3, 0.31, 0.8]), np.full(3, 0.02)
    vote_weights = np.array([[0, 0, 0], [1, 0, 1], [1, 1, 0]], np.float32)
    posterior, _ = horizon_posteriors((0.6, 0.2), votes, spreads, np.array([0.9, 0.9, 0.05]), vote_weights)
    np.testing.assert_allclose(HORIZONS[posterior.argmax(axis=1)], [0.6, 0.3, 0.3], atol=0.021)
