"""Numbering a machine's processes, however they were started, so that they can share out its GPUs."""

import getpass
import itertools
import tempfile
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

_held: list[object] = []


@cache
def process_number() -> int:
    """The lowest number that none of this user's other running processes has taken."""
    for number in itertools.count():
        lock = FileLock(
            Path(tempfile.gettempdir(), f"ctxdask-{getpass.getuser()}-{number}.lock"), thread_local=False
        )
        try:
            lock.acquire(blocking=False)
        except Timeout:
            continue
        _held.append(lock)  # until the process ends
        break
    return number
