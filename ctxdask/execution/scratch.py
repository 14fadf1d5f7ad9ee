"""What the tasks of one stage hand to each other, through storage that every worker sees.

Dask's shuffle keeps its result in the workers' memory, and starts over when one of them is lost. Here a lost
worker costs only its task, and the client can look at one round's counts before it plans the next.
"""

import contextlib
import hmac
import itertools
import pickle
import secrets
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ctxdask.core.errors import StoreError
from ctxdask.fs import Location

Spill = str  # the name of one object

_SIGNATURE_BYTES = 32


@dataclass(frozen=True)
class Scratch:
    """An object holds a value for each partition, after a table of their offsets.

    Values are signed with a key that is never stored, so only what this run wrote is ever unpickled.
    """

    folder: Location
    _key: bytes = field(default_factory=secrets.token_bytes, repr=False)

    def _signature(self, content: bytes | memoryview) -> bytes:
        return hmac.digest(self._key, content, "sha256")

    def put(self, values: Sequence[Any]) -> Spill:
        """Store one value for each partition; None where it has nothing."""
        pickles = (b"" if value is None else pickle.dumps(value, 5) for value in values)
        pieces = [content and self._signature(content) + content for content in pickles]
        offsets = np.cumsum([8 * (len(pieces) + 1), *map(len, pieces)], dtype="<i8")
        name = uuid.uuid4().hex
        self.folder.write({name: b"".join([offsets.tobytes(), *pieces])})
        return name

    def get(self, spills: Iterable[Spill], start: int = 0, stop: int | None = None) -> Iterator[Any]:
        """The values of partition `start`, or of those up to `stop`, in the order of `spills`."""
        stop = start + 1 if stop is None else stop

        def read(spill: Location) -> tuple[np.ndarray, memoryview]:
            (table,) = self.folder.read_ranges(spill.name, [(8 * start, 8 * (stop + 1))])
            offsets = np.frombuffer(table, "<i8")
            span = int(offsets[0]), int(offsets[-1])
            content = self.folder.read_ranges(spill.name, [span])[0] if span[0] < span[1] else b""
            return offsets - span[0], memoryview(content)

        for offsets, content in self.folder.map(read, list(spills)):
            for piece in filter(len, (content[a:b] for a, b in itertools.pairwise(offsets.tolist()))):
                signature, value = piece[:_SIGNATURE_BYTES], piece[_SIGNATURE_BYTES:]
                if not hmac.compare_digest(signature, self._signature(value)):
                    raise StoreError(f"A file in {self.folder} changed while in use. Run the job again.")
                yield pickle.loads(value)

    def clear(self) -> None:
        with contextlib.suppress(OSError):  # the next job clears what is left
            if self.folder.is_local:
                shutil.rmtree(self.folder.path)
            else:
                self.folder.delete(self.folder.entries())
