import numpy as np
import pytest

from ctxdask.fewshot.summary import (
    CHANNELS,
    SUMMARY_BYTES,
    TOKEN,
    apply_filters,
    find_regions,
    summarise,
    unpack,
)


def random_summaries(rng, count):
    return np.stack(
        [summarise(rng.integers(-60, 60, (5, 7, 256), np.int8), rng.normal(size=384)) for _ in range(count)]
    )


@pytest.mark.parametrize("shape", [(30, 40, 256), (21, 28, 128), (1, 1, 256), (1, 9, 8), (4, 4, 300)])
@pytest.mark.parametrize("spread", [0, 100])
def test_any_grid_fits_in_two_kilobytes(shape, spread):
    rng = np.random.default_rng(0)
    summary = summarise(
        rng.integers(-spread, spread + 1, shape, np.int8), spread * rng.normal(size=(1, 1, 768))
    )
    assert summary.shape == (SUMMARY_BYTES,)
    assert summary.nbytes <= 2000
    assert all(np.isfinite(values).all() for values in unpack(summary[None]))


def test_unpacking_gives_back_the_regions_and_the_token():
    rng = np.random.default_rng(1)
    cells, token = rng.normal(0, 20, (9, 12, 256)).astype(np.int8), rng.normal(size=384)
    regions, tokens = unpack(summarise(cells, token)[None])
    for restored, exact in ((regions[0], find_regions(cells)), (tokens[0], token)):
        assert np.linalg.norm(restored - exact) < 0.13 * np.linalg.norm(exact)


def test_a_small_object_gets_a_region_of_its_own():
    rng = np.random.default_rng(2)
    cells, look = rng.normal(0, 10, (30, 40, 256)) + rng.normal(0, 15, 256), rng.normal(0, 15, 256)
    cells[11:13, 20:22] = look + rng.normal(0, 10, (2, 2, 256))
    regions = find_regions(cells.astype(np.int8))
    assert (regions @ look / np.linalg.norm(regions, axis=1)).max() > 0.9 * np.linalg.norm(look)


def test_filters_agree_with_a_plain_product_and_ignore_batching():
    rng = np.random.default_rng(3)
    summaries, filters = (
        random_summaries(rng, 75),
        (rng.normal(size=(3, CHANNELS)), rng.normal(size=(3, TOKEN))),
    )
    regions, tokens = unpack(summaries)
    together = apply_filters(summaries, *filters)
    for fast, plain in zip(
        together, ((regions @ filters[0].T).max(axis=1), tokens @ filters[1].T), strict=True
    ):
        np.testing.assert_allclose(fast, plain, atol=0.02 * abs(plain).max())
    for row in (0, 33, 74):
        alone = apply_filters(summaries[row : row + 1], filters[0][1:2], filters[1][1:2])
        assert [each.item() for each in alone] == [each[row, 1] for each in together]
