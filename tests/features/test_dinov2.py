import numpy as np
import pytest

from ctxdask.features import DEFAULT_NETWORK
from ctxdask.features.dinov2.network import load_network
from ctxdask.features.dinov2.windows import attention_windows
from ctxdask.simulate.images import simulate
from tests.features.networks import TINY, VARIANTS, cosines, noise, tokens, write_network


def by_transformers(network, rgb, cells):
    import torch
    import transformers

    pixels = (rgb / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with torch.inference_mode():
        model = transformers.AutoModel.from_pretrained(network)
        state = model(torch.tensor(pixels.transpose(2, 0, 1)[None]).float()).last_hidden_state[0].numpy()
    return np.vstack([state[0], state[-cells:]])


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_equals_transformers(variant, tmp_path):
    transformers = pytest.importorskip("transformers")
    import torch

    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(**TINY, **VARIANTS[variant]))
    for parameter in model.parameters():
        parameter.data += 0.15 * torch.randn_like(parameter)
    model.save_pretrained(tmp_path)
    for rows, columns in [(6, 6), (3, 11), (9, 1)]:
        (rgb,) = noise((4 * rows, 4 * columns))
        expected = by_transformers(tmp_path, rgb, rows * columns)
        for device in (None, "cpu"):
            (ours,) = load_network(str(tmp_path), exact=True, device=device).embed([rgb], max(rows, columns))
            np.testing.assert_allclose(tokens(ours), expected, atol=1e-4)


def test_the_default_network_equals_transformers():
    pytest.importorskip("transformers")
    (rgb,) = noise((42, 70))
    (ours,) = load_network(DEFAULT_NETWORK, exact=True).embed([rgb], 5)
    assert ours.patches.shape == (3, 5, 384)
    np.testing.assert_allclose(tokens(ours), by_transformers(DEFAULT_NETWORK, rgb, 15), atol=0.01)


@pytest.mark.parametrize("variant", [*VARIANTS, "default"])
def test_eight_bits_stay_close_to_float32(variant, tmp_path):
    network = DEFAULT_NETWORK if variant == "default" else write_network(tmp_path, variant)
    fast, exact = (load_network(network, exact=e).embed([simulate("a").rgb], 16)[0] for e in (False, True))
    assert 0.99 < cosines(tokens(fast), tokens(exact)).mean() < 1


@pytest.mark.parametrize("shape", [(41, 41), (48, 64), (96, 128), (1, 1700), (17, 100), (20, 22)])
def test_windows_cover_the_grid_and_their_weights_count_every_token_once(shape):
    windows, cells = attention_windows(shape, 5, 3), shape[0] * shape[1]
    np.testing.assert_array_equal(windows.queries.ravel()[windows.order], 5 + np.arange(cells))
    assert windows.keys.shape[-1] <= 605
    assert np.exp(windows.bias).sum() == pytest.approx(5 + cells, rel=1e-4)
    for queries, keys in zip(windows.queries, windows.keys[2], strict=True):
        assert {*range(5), *queries} <= set(keys) <= set(range(5 + cells))


@pytest.mark.parametrize("variant", ["plain", "registers"])
def test_windows_that_reach_every_cell_equal_whole_attention(variant, tmp_path):
    runtime = load_network(write_network(tmp_path, variant), exact=True).runtime
    transformer, shape = runtime.transformer, (17, 21)
    patches, positions = transformer.patches(*noise((68, 84)), shape), transformer.positions(shape)
    windows = attention_windows(shape, transformer.special_tokens.shape[1], 2)
    assert len(windows.queries) == 4
    whole = runtime.run(patches, positions, None)
    np.testing.assert_allclose(runtime.run(patches, positions, windows), whole, atol=1e-4)


def test_a_large_grid_has_no_seams_between_windows():
    rgb = simulate("a", size=(672, 504)).rgb
    fast, exact = (load_network(DEFAULT_NETWORK, exact=e).embed([rgb], 48)[0] for e in (False, True))
    assert cosines(tokens(fast), tokens(exact)).mean() > 0.96
    fast_steps, exact_steps = (cosines(x.patches[:, 1:], x.patches[:, :-1]).mean(0) for x in (fast, exact))
    drops = exact_steps - fast_steps  # in the likeness of neighbouring columns
    assert drops[[15, 31]].mean() < drops.mean() + 0.02
