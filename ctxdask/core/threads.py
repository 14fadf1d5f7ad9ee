"""Keeping numerical libraries to one thread."""

import contextlib
import sys
import threading
from collections.abc import Iterator
from functools import lru_cache

from threadpoolctl import ThreadpoolController

_WITH_POOLS = "numpy", "scipy.linalg", "sklearn"
_lock = threading.Lock()
_users = 0
_undo = contextlib.ExitStack()


@lru_cache(maxsize=1)
def _controller(*loaded: bool) -> ThreadpoolController:
    """Finding the libraries takes milliseconds, so it is done again only when `loaded` changes."""
    return ThreadpoolController()


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Limit BLAS and OpenCV to one thread, which is faster on one image's small arrays.

    The limits are process-wide, so they are restored only when the last thread leaves the context.
    """
    global _users
    with _lock:
        if not _users:
            _undo.enter_context(_controller(*(name in sys.modules for name in _WITH_POOLS)).limit(limits=1))
            if cv2 := sys.modules.get("cv2"):  # it is slow to import, and may not be needed
                _undo.callback(cv2.setNumThreads, cv2.getNumThreads())
                cv2.setNumThreads(1)
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _undo.close()
