import math
from functools import partial

import numpy as np
import pytest
from scipy import sparse
from scipy.ndimage import gaussian_filter
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics.pairwise import additive_chi2_kernel
from sklearn.svm import SVC

from ctxdask.learners.linear import cross_fit
from ctxdask.localize.cell_features import BagOfWords, PatchEmbeddings
from ctxdask.localize.grid import random_boxes
from ctxdask.localize.mkl import MultipleKernelSVM
from ctxdask.localize.scorers.channels import NetworkInput
from ctxdask.localize.scorers.filters import normalized_blur
from ctxdask.localize.scorers.kernel_svm import chi_squared_distances
from ctxdask.localize.scorers.loss import Candidates, loss_gradient
from ctxdask.localize.scorers.network import ForwardPass, Network
from ctxdask.localize.training_data import NO_BOXES, LabelledGrid
from tests.localize.grids import WORDS, example


def three_kernels():
    rng = np.random.default_rng(0)
    y = np.arange(90) % 3 == 0
    features = rng.normal(size=(3, 90, 20)) / 4
    features[:, :, 0] += np.outer([0.7, 0.5, 0], y)
    return features @ features.transpose(0, 2, 1), y


@pytest.mark.parametrize("p", [1, 2])
def test_learned_weights_do_as_well_as_the_best_of_a_grid(p):
    kernels, y = three_kernels()
    learned = MultipleKernelSVM(p=p, max_iter=200, tol=1e-4).fit(kernels, y)
    grid = [np.array([a, b, 12 - a - b]) for a in range(13) for b in range(13 - a)]
    fits = [MultipleKernelSVM(weights=w / np.linalg.norm(w, p)).fit(kernels, y) for w in grid]
    best = min(fits, key=lambda fit: fit.objective_)
    assert learned.objective_ <= best.objective_ * 1.001
    np.testing.assert_allclose(learned.weights_, best.weights_, atol=0.1)


def test_fixed_weights_give_a_plain_svm():
    kernels, y = three_kernels()
    plain = SVC(kernel="precomputed").fit(kernels[0], y).decision_function(kernels[0])
    np.testing.assert_allclose(
        MultipleKernelSVM(weights=(1, 0, 0)).fit(kernels, y).decision_function(kernels), plain
    )


def test_chi_squared_equals_scikit_learns():
    histograms = np.maximum(np.random.default_rng(0).normal(size=(5, 37)), 0).astype(np.float32)
    expected = -additive_chi2_kernel(histograms)[0]
    np.testing.assert_allclose(chi_squared_distances(histograms[0], histograms), expected, rtol=1e-5)


@pytest.mark.parametrize("logistic", [True, False])
def test_each_fold_equals_scikit_learn_without_that_fold(logistic):
    samples = np.random.default_rng(0).normal(1, 1, (150, 5)).astype(np.float32)
    y, folds = samples[:, 0] > samples[:, 1] + 0.5, np.arange(150) % 3
    for fold, (model,) in enumerate(cross_fit(samples, y[:, None], folds, 4.0, logistic=logistic)):
        plain = (LogisticRegression(C=1 / 4) if logistic else Ridge(4)).fit(
            samples[folds != fold], y[folds != fold]
        )
        np.testing.assert_allclose(model, np.append(plain.coef_, plain.intercept_), atol=0.01)


@pytest.mark.parametrize("description", [BagOfWords(WORDS), BagOfWords(WORDS, plain=True), PatchEmbeddings()])
def test_weighing_and_grouping_agree_with_the_cells_vectors(description):
    scene, rng = example("a").scene, np.random.default_rng(0)
    vectors = sparse.csr_array(description.vectors(scene)).toarray()
    weights, groups = rng.normal(size=(11, description.size)), rng.integers(len(vectors), size=(4, 9))
    np.testing.assert_allclose(
        description.project(scene, weights).reshape(11, -1), weights @ vectors.T, atol=1e-5
    )
    grouped = sparse.csr_array(description.vectors(scene, groups)).toarray()
    np.testing.assert_allclose(grouped, vectors[groups].mean(axis=1), atol=1e-5)


@pytest.mark.parametrize("description", [BagOfWords(WORDS), BagOfWords(WORDS, plain=True)])
def test_the_summary_is_the_share_of_each_word(description):
    counts = description.vectors(example("a").scene).sum(axis=0)
    np.testing.assert_allclose(description.histogram(example("a").scene), counts / counts.sum(), rtol=1e-6)


def test_words_of_another_codebook_are_refused():
    with pytest.raises(IndexError, match="codebook"):
        BagOfWords(1, plain=True).histogram(example("a").scene)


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
    return Network(*(rng.normal(size=weights.shape) for weights in Network.initial(inputs, rng))), inputs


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
