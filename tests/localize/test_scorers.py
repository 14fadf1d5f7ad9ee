import math
from functools import partial

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from sklearn.metrics.pairwise import additive_chi2_kernel

from ctxdask.localize.grid import random_boxes
from ctxdask.localize.scorers.channels import NetworkInput
from ctxdask.localize.scorers.filters import normalized_blur
from ctxdask.localize.scorers.kernel_svm import chi_squared_distances
from ctxdask.localize.scorers.loss import Candidates, loss_gradient
from ctxdask.localize.scorers.network import ForwardPass, NetworkWeights
from ctxdask.localize.training_data import NO_BOXES, LabelledGrid
from tests.localize.grids import example


def test_chi_squared_equals_scikit_learns():
    histograms = np.maximum(np.random.default_rng(0).normal(size=(5, 37)), 0).astype(np.float32)
    expected = -additive_chi2_kernel(histograms)[0]
    np.testing.assert_allclose(chi_squared_distances(histograms[0], histograms), expected, rtol=1e-5)


SHAPES = [(1, 1), (1, 40), (37, 2), (5, 7), (16, 32), (46, 62)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("sigma", [0.1, 0.8, 2.25, 30.0])
def test_blurring_equals_scipys(shape, sigma):
    maps = np.random.default_rng(0).normal(size=(3, *shape))
    smooth = partial(
        gaussian_filter, sigma=sigma, mode="constant", radius=math.ceil(4 * sigma) - 1, axes=(1, 2)
    )
    np.testing.assert_allclose(
        normalized_blur(maps, sigma), smooth(maps) / smooth(np.ones_like(maps)), atol=1e-5
    )


def plain_terms(network, inputs):
    """The maps by numpy in float64, with `ForwardPass`'s own size table and global term."""
    (rows, columns), (width, height) = inputs.channels.shape[1:], inputs.extent
    cells = inputs.channels.reshape(len(inputs.channels), -1)
    active = np.maximum(network.hidden @ cells + (network.hidden_context @ inputs.context)[:, None], 0)
    box, ring, down, across = (network.heads @ active + network.direct @ cells).reshape(4, rows, columns)
    edges = np.gradient(np.pad(down, 1), axis=0) / width + np.gradient(np.pad(across, 1), axis=1) / height
    unit = 3.5 / (width * height)
    return ForwardPass(network, inputs).score_maps._replace(
        box=unit * box + 1.2 * edges[1:-1, 1:-1], ring=unit * ring
    )


def random_network(shape, rng):
    channels = np.concatenate([rng.normal(size=(3, *shape)), np.ones((1, *shape))])
    inputs = NetworkInput(channels, rng.normal(size=3), np.array([3.0, 2.0]))
    return NetworkWeights(
        *(rng.normal(size=weights.shape) for weights in NetworkWeights.initial(inputs, rng))
    ), inputs


@pytest.mark.parametrize("shape", SHAPES)
def test_the_compiled_network_equals_the_plain_one(shape):
    network, inputs = random_network(shape, np.random.default_rng(0))
    np.testing.assert_allclose(
        ForwardPass(network, inputs).score_maps[:2], plain_terms(network, inputs)[:2], atol=1e-4
    )


def test_the_networks_gradient_equals_finite_differences():
    rng, shape = np.random.default_rng(0), (5, 7)
    network, inputs = random_network(shape, rng)
    candidates, score_gradient = Candidates(random_boxes(20, shape, rng), 0.4, shape), rng.normal(size=20)
    gradient = ForwardPass(network, inputs, learning=True).gradient(
        *candidates.backward(score_gradient), candidates.boxes, score_gradient
    )
    for name, weights in network._asdict().items():
        step = 1e-6 * rng.normal(size=weights.shape)
        after, before = (
            candidates.parts(plain_terms(network._replace(**{name: moved}), inputs)).sum(axis=0)
            @ score_gradient
            for moved in (weights + step, weights - step)
        )
        assert (after - before) / 2 == pytest.approx((getattr(gradient, name) * step).sum(), rel=1e-4)


@pytest.mark.parametrize(
    ("complete", "known", "pushed_down"),
    [
        (True, None, True),
        (True, "ignored", False),
        (False, None, False),
        (False, "rejected", True),
        (False, "other_labels", True),
    ],
)
def test_a_distant_box_is_wrong_only_where_that_is_known(complete, known, pushed_down):
    boxes = np.array([[0, 0, 4, 4], [0, 0, 2, 2], [8, 8, 12, 12]])
    kinds = {
        kind: boxes[2:] if kind == known else NO_BOXES for kind in ("ignored", "rejected", "other_labels")
    }
    image = LabelledGrid(0, 0, example("a").scene, (12, 16), complete, boxes[:1], **kinds)
    right, part, distant = loss_gradient(image, boxes, np.zeros(3), 3, 0.5)[1]
    assert right < 0 < part
    assert distant > 0 if pushed_down else distant == 0
