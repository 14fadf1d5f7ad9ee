"""What every worker must have. It is checked before heavy work, and again by each worker that joins later."""

import contextlib
import glob
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import distributed

import ctxdask
from ctxdask.core.errors import CtxdaskError
from ctxdask.core.storage_errors import UnreadableError
from ctxdask.execution.progress import say
from ctxdask.execution.scheduler_errors import talking_to_scheduler
from ctxdask.fs import Location


@dataclass(frozen=True)
class WorkerRequirements:
    objects: tuple[tuple[Location, str], ...] = ()  # one that exists in each input folder, and in the output
    version: str = field(default_factory=lambda: ctxdask.__version__)


def _wrong_version(worker: str, needed: str, found: str) -> CtxdaskError:
    return CtxdaskError(f"Worker {worker} needs ctxdask {needed}, and has {found}.")


def _refusal(worker: str, problem: str) -> CtxdaskError:
    return CtxdaskError(f"Worker {worker} cannot run this job: {problem}.")


def _missing(needs: WorkerRequirements) -> str | None:
    for folder, name in needs.objects:
        with contextlib.suppress(PermissionError, UnreadableError):  # it is there, and may be the only such
            if not folder.exists(name):
                return f"it does not see {folder}. Workers need the same paths, or object storage"
    return None


@talking_to_scheduler()
def check_workers(client: distributed.Client, needs: WorkerRequirements) -> None:
    def installed_version() -> str:  # nested, so that it is sent whole to a worker without ctxdask
        try:
            return __import__("ctxdask").__version__
        except ImportError:
            return "none"

    def problem_there() -> str | None:
        try:
            return _missing(needs)
        except OSError as error:
            return f"it cannot reach the job's storage: {error}"

    if not client.nthreads():
        say("Waiting for a worker to join the cluster.")
        client.submit(int, pure=False).result()  # an adaptive cluster grows only for a task
    # A worker that leaves during the check is no reason to stop.
    for worker, version in client.run(installed_version, on_error="ignore").items():
        if version != needs.version:
            raise _wrong_version(worker, needs.version, version)
    for worker, problem in client.run(problem_there, on_error="return").items():
        if problem and not isinstance(problem, OSError):
            raise _refusal(worker, str(problem))


@lru_cache(maxsize=16)
def check_this_worker(needs: WorkerRequirements) -> None:
    """Without this, a late worker that lacks a mount would record its images as missing."""
    worker = distributed.get_worker().address
    if ctxdask.__version__ != needs.version:
        raise _wrong_version(worker, needs.version, ctxdask.__version__)
    if problem := _missing(needs):
        raise _refusal(worker, problem)


def _stamps(paths: Sequence[str]) -> list[Any]:
    matches = (path if os.path.exists(path) else min(glob.iglob(path), default="") for path in paths)
    return [match and (os.path.getsize(match), int(os.path.getmtime(match))) for match in matches]


@talking_to_scheduler()
def workers_see(client: distributed.Client, paths: Sequence[str]) -> bool:
    """Whether every worker has these files, folders or globs as this process has. URLs are taken on trust."""
    on_disk = [path for path in paths if "://" not in path]
    return all(
        theirs == _stamps(on_disk) for theirs in client.run(_stamps, on_disk, on_error="return").values()
    )
