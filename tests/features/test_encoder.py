import shutil

import numpy as np
import pytest

import ctxdask
from ctxdask import features
from ctxdask.core.boxes import CORNERS
from ctxdask.core.errors import InputError
from ctxdask.features import (
    BACKBONES,
    FeatureEncoder,
    FeatureSpec,
    fit_vocabulary,
    network_identity,
    pretrained_vocabulary,
    sample_descriptors,
    suitable_cells,
)
from ctxdask.features.projection import SHIPPED
from ctxdask.formats.images import decode_image
from tests.features.networks import noise, write_network
from tests.released import unpack


@pytest.mark.parametrize("backbone", BACKBONES.values(), ids=BACKBONES)
def test_any_image_gets_the_declared_layers_alone_or_in_a_batch(backbone):
    rng, spec = np.random.default_rng(0), FeatureSpec(backbone.name, cells=8, words=40)
    rgbs = noise((60, 80), (1, 1), (20, 10000))
    samples = sample_descriptors(spec, rgbs[0], rng) if backbone.sample_images else np.empty((0, 0))
    encoder = FeatureEncoder(fit_vocabulary(spec, samples, seed=0))
    encoder.prepare()
    for rgb, layers, grid in zip(rgbs, encoder.encode(rgbs), [(6, 8), (8, 8), (1, 8)], strict=True):
        assert layers.keys() == backbone.layers.keys()
        for name, layer in backbone.layers.items():
            assert layers[name].dtype == layer.dtype
            assert layers[name].shape == (*(grid if layer.per_cell else (1, 1)), encoder.channels[name])
            np.testing.assert_array_equal(layers[name], encoder.encode([rgb])[0][name])


def test_the_default_network_gets_the_shipped_projection():
    with np.load(SHIPPED) as shipped:
        np.testing.assert_array_equal(pretrained_vocabulary()["axes"], shipped["axes"])


def test_other_weights_are_refused_and_the_same_ones_may_move(tmp_path):
    fitted, rgbs = pretrained_vocabulary(write_network(tmp_path / "a"), cells=4), noise((12, 16))
    assert fitted.info["weights"] == network_identity(str(tmp_path / "a"))
    before = FeatureEncoder(fitted).encode(rgbs)[0]["patches"]
    moved = str(shutil.copytree(tmp_path / "a", tmp_path / "b"))
    np.testing.assert_array_equal(pretrained_vocabulary(moved)["axes"], fitted["axes"])
    write_network(tmp_path / "a", seed=1)
    with pytest.raises(InputError, match="has other weights"):
        FeatureEncoder(fitted).encode(rgbs)
    np.testing.assert_array_equal(FeatureEncoder(fitted, network=moved).encode(rgbs)[0]["patches"], before)


@pytest.mark.parametrize(
    ("name", "side", "cells"),
    [("sift", 0.3, 62), ("sift", 0.0625, 80), ("sift", 0, 96), ("dinov2", 0.3, 40), ("dinov2", 0.04, 50)],
)
def test_small_boxes_get_a_finer_grid_up_to_a_cap(name, side, cells):
    assert suitable_cells(name, np.array([[0.1, 0.1, 0.1 + side, 0.9]])) == cells


def test_a_format_1_model_gives_its_stored_features_and_results(tmp_path):
    unpack("format-1-deep", tmp_path)
    model, found = ctxdask.load_model(tmp_path / "out"), ctxdask.table(tmp_path / "out", "found")
    for name, stored in ctxdask.table(tmp_path / "out", "rescored").groupby("image", observed=True):
        rgb = decode_image((tmp_path / f"apply/images/{name}.jpg").read_bytes())
        scores = model.rescore(rgb, stored[CORNERS], stored.detector_score, list(stored.label))
        np.testing.assert_allclose(scores, stored.score, atol=1e-3)
        ours = model.search(rgb)
        for row in found[found.image == name].itertuples():
            same_box = np.abs(ours.boxes - [row.x0, row.y0, row.x1, row.y1]).max(axis=1) < 0.01
            assert np.abs(ours.scores[same_box] - row.score).min() < 1e-3
            print()


def test_every_exported_name_exists():
    assert all(getattr(features, name) is not None for name in features.__all__)
