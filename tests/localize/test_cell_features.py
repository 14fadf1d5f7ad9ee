import numpy as np
import pytest
from scipy import sparse

from ctxdask.localize.cell_features import BagOfWords, PatchEmbeddings
from tests.localize.grids import WORDS, example


@pytest.mark.parametrize("description", [BagOfWords(WORDS), BagOfWords(WORDS, plain=True), PatchEmbeddings()])
def test_weighing_and_grouping_agree_with_the_cells_vectors(description):
    scene, rng = example("a").scene, np.random.default_rng(0)
    vectors = sparse.csr_array(description.vectors(scene)).toarray()
    weights, groups = rng.normal(size=(11, description.size)), rng.integers(len(vectors), size=(4, 9))
    np.testing.assert_allclose(
        description.project(scene, weights).reshape(11, -1), weights @ vectors.T, atol=1e-5
    )
    if isinstance(description, BagOfWords):
        np.testing.assert_allclose(
            description.vectors(scene, groups).toarray(), vectors[groups].mean(axis=1), atol=1e-5
        )


@pytest.mark.parametrize("description", [BagOfWords(WORDS), BagOfWords(WORDS, plain=True)])
def test_the_summary_is_the_share_of_each_word(description):
    counts = description.vectors(example("a").scene).sum(axis=0)
    np.testing.assert_allclose(description.histogram(example("a").scene), counts / counts.sum(), rtol=1e-6)


def test_words_of_another_codebook_are_refused():
    with pytest.raises(IndexError, match="codebook"):
        BagOfWords(1, plain=True).histogram(example("a").scene)
