"""A step's result on its way to another worker."""

import pickle
from dataclasses import dataclass
from typing import Any

_LARGE_BYTES = 1 << 16


@dataclass(frozen=True)
class Parcel:
    """Dask sends every array as a frame of its own, which takes seconds for a training set's small ones.

    Here they share one frame. Large ones still go without being copied.
    """

    value: Any

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        if protocol < 5:  # which has no separate frames
            return Parcel, (self.value,)
        large: list[pickle.PickleBuffer] = []

        def in_band(buffer: pickle.PickleBuffer) -> bool:
            if not (small := memoryview(buffer).nbytes < _LARGE_BYTES):
                large.append(buffer)
            return small

        return _unpack, (pickle.PickleBuffer(pickle.dumps(self.value, 5, buffer_callback=in_band)), large)


def _unpack(content: Any, large: list[Any]) -> Parcel:
    return Parcel(pickle.loads(content, buffers=large))
