import numpy as np
from distributed.protocol import deserialize, serialize

from ctxdask.execution.parcel import Parcel


def test_small_arrays_share_a_frame_and_large_ones_are_not_copied():
    arrays = [*(np.full((3, 4), n) for n in range(100)), np.arange(100_000), np.arange(12).reshape(3, 4).T]
    header, frames = serialize(Parcel(arrays))
    assert len(frames) == 3
    assert np.shares_memory(np.asarray(frames[-1]), arrays[-2])
    for received, sent in zip(deserialize(header, frames).value, arrays, strict=True):
        np.testing.assert_array_equal(received, sent, strict=True)
