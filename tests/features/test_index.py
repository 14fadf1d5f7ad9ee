import sys

import numpy as np
import pytest

from ctxdask.core.errors import InputError
from ctxdask.features import dinov2
from ctxdask.features.index import (
    LAYERS,
    Indexer,
    IndexSpec,
    fit_vocabulary,
    sample_descriptors,
    suitable_cells,
)


@pytest.mark.parametrize("features", ["sift", "dinov2"])
def test_any_image_gets_the_declared_layers_whatever_its_company(features):
    if features == "dinov2":
        pytest.importorskip("transformers")
    rng, spec = np.random.default_rng(0), IndexSpec(features, cells=8, words=40)
    rgbs = [rng.integers(256, size=(*size, 3), dtype=np.uint8) for size in [(60, 80), (1, 1), (20, 10000)]]
    indexer = Indexer(fit_vocabulary(spec, sample_descriptors(spec, rgbs[0], rng), seed=0))
    assert indexer.batch >= 1
    for rgb, layers, grid in zip(rgbs, indexer.index(rgbs), [(6, 8), (8, 8), (1, 8)], strict=True):
        assert tuple(layers) == indexer.layers
        for name, layer in layers.items():
            assert (layer.dtype, layer.shape[2]) == LAYERS[name][:2]
            assert layer.shape == (*((1, 1) if name == "gist" else grid), indexer.channels[name])
            np.testing.assert_array_equal(layer, indexer.index([rgb])[0][name])


def test_deep_features_are_the_networks_own():
    transformers = pytest.importorskip("transformers")
    import torch

    rgb = np.random.default_rng(0).integers(256, size=(42, 70, 3), dtype=np.uint8)
    patches, token = dinov2.embed(rgb, cells=5)
    pixels = (rgb / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with torch.inference_mode():
        network = transformers.AutoModel.from_pretrained(dinov2.DEFAULT_MODEL)
        expected = network(torch.tensor(pixels.transpose(2, 0, 1)[None]).float()).last_hidden_state[0].numpy()
    assert patches.shape == (3, 5, 384)
    np.testing.assert_allclose(np.vstack([token, *patches]), expected, atol=0.01)


def test_a_folder_without_a_network_is_named(tmp_path):
    pytest.importorskip("transformers")
    with pytest.raises(InputError, match="cannot load the network"):
        dinov2.batch_size(str(tmp_path))


def test_without_the_extra_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match=r"ctxdask\[deep\]"):
        dinov2.batch_size("never/loaded")


@pytest.mark.parametrize(
    ("features", "side", "cells"),
    [("sift", 0.3, 62), ("sift", 0.0625, 80), ("sift", 0, 96), ("dinov2", 0.3, 28), ("dinov2", 0.04, 50)],
)
def test_small_boxes_get_a_finer_grid_up_to_a_cap(features, side, cells):
    assert suitable_cells(features, np.array([[0.1, 0.1, 0.1 + side, 0.9]])) == cells
