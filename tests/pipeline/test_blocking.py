import pytest

from ctxdask.pipeline.blocking import block_size


@pytest.mark.parametrize(
    ("new", "total", "cells", "size"),
    [
        (10**6, 10**6, None, 1536),
        (10**6, 10**6, 0, 256),
        (10**6, 10**6, 128, 64),
        (10**6, 10**6, 256, 16),
        (100, 100, 40, 16),
        (1000, 10**6, None, 128),
    ],
)
def test_blocks_shrink_on_small_sets_and_fine_grids(new, total, cells, size):
    assert block_size(new, total, cells) == size
