"""Work on pixels in a child process, so that an image that hangs or crashes costs only itself.

Dask cannot stop a hung thread, and a crashed worker takes innocent tasks with it.
"""

import atexit
import contextlib
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ctxdask.core.errors import CtxdaskError, ImageError, InputError

ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1"
)
# Dask has glibc hand back freed memory at once, so every temporary array would be faulted in page by page.
KEEP_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(256 << 20), "MALLOC_MMAP_THRESHOLD_": str(32 << 20)}
_PREPARE_SECONDS = 1800  # a network may have to be downloaded

File = tuple[str, bytes]  # an image's name and content


class Work(Protocol):
    def prepare(self) -> None: ...

    def __call__(self, files: Sequence[File]) -> Sequence[Any]: ...


class _CrashError(ImageError):
    pass


class _Child:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "ctxdask.execution.sandbox_child"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **ONE_THREAD, **KEEP_FREED_MEMORY, "PYTHONPATH": os.pathsep.join(sys.path)},
        )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, kind: str, payload: Any, seconds: float) -> Any:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests is not None
        assert replies is not None
        started = time.monotonic()
        try:
            pickle.dump(pickle.dumps((kind, payload, seconds)), requests)
            requests.flush()
            succeeded, reply = pickle.load(replies)
        except (EOFError, OSError, pickle.UnpicklingError):
            self.close()
            if time.monotonic() - started >= seconds:
                raise ImageError(f"it took longer than image_timeout, {seconds:g} seconds") from None
            raise _CrashError(f"it crashed its process (exit code {self._process.returncode})") from None
        if not succeeded:
            raise reply  # an ImageError, unless the fault is the whole job's
        return reply

    def close(self) -> None:
        self._process.kill()
        with contextlib.suppress(OSError), self._process:  # closes the pipes, and waits
            pass


class Session:
    """A child that is ready for one piece of `Work`. It is replaced whenever it dies."""

    def __init__(self, child: _Child, work: Work, seconds: float) -> None:
        self.child, self._work, self._seconds = child, work, seconds
        self._prepare()

    def _prepare(self, again: bool = True) -> None:
        if not self.child.alive:
            self.child.close()
            self.child = _Child()
        try:
            self.child.ask("prepare", self._work, _PREPARE_SECONDS)
        except CtxdaskError as error:
            if again and isinstance(error, _CrashError):
                self._prepare(again=False)
                return
            self.child.close()
            raise InputError(f"A worker could not get ready for the images: {error}") from None

    def process(self, file: File, again: bool = True) -> Any:
        """The file's result, or its ImageError."""
        if not self.child.alive:
            self._prepare()
        try:
            return self.child.ask("call", [file], self._seconds)[0]
        except ImageError as error:
            # After a crash once more: something else may have killed the process.
            return self.process(file, again=False) if again and isinstance(error, _CrashError) else error


_idle: list[tuple[str, _Child]] = []
_idle_lock = threading.Lock()


@dataclass(frozen=True)
class Sandbox:
    """A run's children on a worker. They outlive a task, to keep networks loaded, but not the run."""

    run: str
    image_timeout: float

    @contextlib.contextmanager
    def session(self, work: Work) -> Iterator[Session]:
        with _idle_lock:
            run, child = _idle.pop() if _idle else (self.run, _Child())
        if run != self.run:  # it may hold an older version of the user's detector
            child.close()
        session = Session(child, work, self.image_timeout)
        try:
            yield session
        finally:
            with _idle_lock:
                _idle.append((self.run, session.child))


@atexit.register
def close_idle_children() -> None:
    with _idle_lock:
        while _idle:
            _idle.pop()[1].close()
