"""Keeping numerical libraries to one thread."""

import contextlib
import threading
from collections.abc import Iterator
from functools import cache

import cv2
from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_users = 0
_undo = contextlib.ExitStack()


@cache
def _controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (loads its BLAS, so that the limit reaches it)

    return ThreadpoolController()


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Limit BLAS and OpenCV to one thread, which is faster on one image's small arrays.

    The limits are process-wide, so they are restored only when the last thread leaves the context.
    """
    global _users
    with _lock:
        if not _users:
            _undo.enter_context(_controller().limit(limits=1))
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
