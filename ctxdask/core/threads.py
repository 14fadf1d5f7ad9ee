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
    """On one image's small arrays, thread pools spend more time waiting for each other than working.

    The limits are the process's, so they last until the last thread has left.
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
