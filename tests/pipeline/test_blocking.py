import pytest

from ctxdask.pipeline.blocking import block_size, largest_block


@pytest.mark.parametrize(
    ("new", "total", "deep", "cells", "size"),
    [
        (10**6, 10**6, False, None, 1536),
        (10**6, 10**6, False, 192, 384),
        (10**6, 10**6, True, None, 256),
        (10**6, 10**6, True, 128, 64),
        (10**6, 10**6, True, 256, 16),
        (100, 100, True, 40, 16),
        (1000, 10**6, False, None, 128),
    ],
)
def test_blocks_shrink_on_small_sets_and_fine_grids(new, total, deep, cells, size):
    assert block_size(new, total, largest_block(deep, cells)) == size
