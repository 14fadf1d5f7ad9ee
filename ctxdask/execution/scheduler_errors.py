"""Dask reports a lost scheduler as an OSError, which must not pass for the storage's."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import CancelledError

from ctxdask.core.errors import CtxdaskError


@contextlib.contextmanager
def talking_to_scheduler() -> Iterator[None]:
    try:
        yield
    except (OSError, CancelledError, AttributeError, RuntimeError) as error:  # the last two: a closed client
        raise CtxdaskError(
            f"The scheduler was lost ({type(error).__name__}). Run the job again to resume it."
        ) from None
