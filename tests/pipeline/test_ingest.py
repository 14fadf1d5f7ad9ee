import pytest

from ctxdask.pipeline.ingest import _block_size


@pytest.mark.parametrize(
    ("images", "cells", "size"),
    [(10**6, None, 256), (10**6, 64, 256), (10**6, 128, 64), (10**6, 256, 16), (100, 40, 16)],
)
def test_blocks_shrink_on_small_sets_and_fine_grids(images, cells, size):
    assert _block_size(images, cells) == size
