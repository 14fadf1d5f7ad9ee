"""Getting a Dask client, and checking its workers before any heavy work."""

import contextlib
import importlib.util
import logging
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec

import dask
import dask.system
import distributed
import distributed.system

import ctxdask
from ctxdask.core.errors import CtxdaskError
from ctxdask.stages.progress import say
from ctxdask.stages.sandbox import KEEP_FREED_MEMORY, ONE_THREAD
from ctxdask.store.folder import Folder

_WORKER_BYTES = 2 << 30
_IGNORE_CTRL_C = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"  # the client stops its workers


@contextlib.contextmanager
def _main_script_hidden() -> Iterator[None]:
    """Keep spawned workers from running the user's script again, which need not guard its main code."""
    main = sys.modules["__main__"]
    original = getattr(main, "__spec__", None)
    main.__spec__ = ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = original


@contextlib.contextmanager
def local_client(workers: int | None = None) -> Iterator[distributed.Client]:
    """A cluster on loopback, with one single-threaded worker per core that has memory to work in."""
    fitting = min(dask.system.CPU_COUNT, max(1, distributed.system.MEMORY_LIMIT // _WORKER_BYTES))
    settings = {
        "distributed.nanny.pre-spawn-environ": ONE_THREAD | KEEP_FREED_MEMORY,
        "distributed.worker.profile.enabled": False,
        "distributed.admin.large-graph-warning-threshold": "1GB",
    }
    with (
        _main_script_hidden(),
        dask.config.set(settings),
        distributed.LocalCluster(
            n_workers=workers or fitting,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            preload=[_IGNORE_CTRL_C],
            silence_logs=logging.CRITICAL,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def remote_client(address: str) -> distributed.Client:
    """TLS and time-outs come from Dask's own configuration."""
    try:
        return distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise CtxdaskError(f"Cannot reach the scheduler at {address}: {error}") from error


@dataclass(frozen=True)
class Needs:
    """What every worker must have."""

    extras: Mapping[str, str]  # the extra that brings each module
    objects: Sequence[tuple[Folder, str]]  # one that exists in each input folder, and in the output


def missing_extra(needs: Needs) -> str | None:
    for module, extra in needs.extras.items():
        if importlib.util.find_spec(module) is None:
            return f'{module} is missing. Install ctxdask[{extra}]: in the checkout, pip install ".[{extra}]"'
    return None


def _unmet(needs: Needs) -> str | None:
    for folder, name in needs.objects:
        try:
            if not folder.exists(name):
                return f"it does not see {folder.url}. Workers need the same paths, or object storage"
        except Exception as error:
            return f"it cannot reach {folder.url}: {error}"
    return missing_extra(needs)


def check_workers(client: distributed.Client, needs: Needs) -> None:
    def installed_version() -> str:  # nested, so that it is sent whole to a worker without ctxdask
        try:
            return __import__("ctxdask").__version__
        except ImportError:
            return "none"

    if not client.nthreads():
        say("Waiting for a worker to join the cluster.")
        client.wait_for_workers(1)
    # A worker that leaves during the check is no reason to stop.
    for worker, version in client.run(installed_version, on_error="ignore").items():
        if version != ctxdask.__version__:
            raise CtxdaskError(f"Worker {worker} needs ctxdask {ctxdask.__version__}, and has {version}.")
    for worker, problem in client.run(_unmet, needs, on_error="return").items():
        if problem and not isinstance(problem, OSError):
            raise CtxdaskError(f"Worker {worker} cannot run this job: {problem}.")
