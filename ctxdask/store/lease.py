"""One job at a time on an output.

Leases are numbered. A job takes the next number by a conditional write once the last lease is
released, expired, or held by a process that has died, so two jobs cannot both win.
"""

import contextlib
import json
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Self

import psutil

from ctxdask.core.errors import StoreError
from ctxdask.fs import Location

LIFETIME_SECONDS = 60
_RENEWAL_SECONDS = 10
_TAKEN_OVER = "Another job took over this output while this one was suspended or cut off."


def _machine() -> str:
    """Tells apart containers that share a host name but not their process numbers."""
    try:
        started = psutil.Process(psutil.pids()[0]).create_time()
    except psutil.Error:  # the first process is hidden: no other can claim to share our process numbers
        started = psutil.Process().create_time() + os.getpid()
    return f"{socket.gethostname()} {started:.0f}"


def _is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:  # another user's
        return True


@dataclass(frozen=True)
class Fence:
    """Names a lease to its job's tasks, which may outlive their client, but must not undo a later job."""

    folder: Location
    number: int

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        token = _fence.set(self)
        try:
            yield
        finally:
            _fence.reset(token)


_fence: ContextVar[Fence | None] = ContextVar("fence", default=None)


def check_fence() -> None:
    """Stop a task whose lease has a successor. The successor's own successor deletes it."""
    if fence := _fence.get():
        own, successor = fence.folder.read([str(fence.number), str(fence.number + 1)])
        if own is None or successor is not None:
            raise StoreError(_TAKEN_OVER)


class Lease:
    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self._number = 0
        self._lost = False
        self._stop = threading.Event()
        self._renewer = threading.Thread(target=self._renew, daemon=True)

    def _latest(self) -> tuple[int, str | None]:
        """The last lease's number, and who holds it, if anyone."""
        entries = {int(name): entry for name, entry in self._folder.entries().items() if name.isdecimal()}
        if not entries:
            return 0, None
        number = max(entries)
        claim = self._folder.read_json(str(number)) or {}
        expired = time.time() - entries[number].modified > LIFETIME_SECONDS
        died = claim.get("machine") == _machine() and not _is_running(claim["pid"])
        if expired or died or claim.get("released"):
            return number, None
        return number, f"process {claim.get('pid', '?')} on {claim.get('machine', '?').split()[0]}"

    @property
    def fence(self) -> Fence:
        return Fence(self._folder, self._number)

    def holder(self) -> str | None:
        return self._latest()[1]

    def _claim(self, **more: bool) -> bytes:
        return json.dumps({"machine": _machine(), "pid": os.getpid(), **more}).encode()

    def __enter__(self) -> Self:
        last, holder = self._latest()
        if holder is None:
            try:
                self._folder.create(str(last + 1), self._claim())
            except FileExistsError:
                holder = "it has just started"
        if holder is not None:
            raise StoreError(
                f"Another job is writing this output ({holder}). Wait for it, or choose another output. "
                f"If it has died, its claim ends within {LIFETIME_SECONDS} seconds."
            )
        self._number = last + 1
        self._folder.delete([str(last - 1)])
        self._renewer.start()
        return self

    def _renew(self) -> None:
        while not self._lost and not self._stop.wait(_RENEWAL_SECONDS):
            with contextlib.suppress(OSError):  # the next renewal may pass
                self._lost = self._latest()[0] != self._number
                if not self._lost:
                    self._folder.write({str(self._number): self._claim()})

    def check(self) -> None:
        if self._lost:
            raise StoreError(_TAKEN_OVER)

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._renewer.join()
        with contextlib.suppress(OSError):  # it expires anyway
            self._folder.write({str(self._number): self._claim(released=True)})
