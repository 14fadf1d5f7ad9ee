"""Getting a Dask client."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import ModuleSpec
from typing import Any

import dask
import dask.system
import distributed
import distributed.system
from distributed import Client

from ctxdask.core.errors import CtxdaskError
from ctxdask.execution.preflight import WorkerRequirements, check_workers
from ctxdask.execution.sandbox import KEEP_FREED_MEMORY, ONE_THREAD, close_idle_children
from ctxdask.execution.scheduler_errors import talking_to_scheduler

_WORKER_BYTES = 2 << 30
_TRAINING_BYTES = 4 << 30  # a worker may pass its even share while it gathers the training images
# Dask's clocks and monitors serve a dashboard that is off here, and take a twentieth of a small machine.
_QUIET = {
    "distributed.admin.tick.interval": "10s",
    "distributed.admin.tick.limit": "60s",
    "distributed.client.scheduler-info-interval": "60s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.worker.memory.monitor-interval": "1s",
    "distributed.worker.profile.enabled": False,
}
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
def local_client(workers: int | None = None, *modules: str) -> Iterator[Client]:
    """A cluster on loopback, with one single-threaded worker per core that has memory to work in."""
    memory = distributed.system.MEMORY_LIMIT
    count = workers or min(dask.system.CPU_COUNT, max(1, memory // _WORKER_BYTES))
    settings = {
        "distributed.nanny.pre-spawn-environ": ONE_THREAD | KEEP_FREED_MEMORY,
        **_QUIET,
        "distributed.scheduler.work-stealing-interval": "100ms",  # or a worker idles at each stage's end
        "distributed.admin.large-graph-warning-threshold": "1GB",
    }
    with (
        _main_script_hidden(),
        dask.config.set(settings),
        distributed.LocalCluster(
            n_workers=count,
            threads_per_worker=1,
            memory_limit=max(memory // count, min(memory // 2, _TRAINING_BYTES)),
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            preload=[_IGNORE_CTRL_C, *modules],
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@contextlib.contextmanager
def starting_early(workers: int | None, module: str) -> Iterator[Callable[[WorkerRequirements], Any]]:
    """`connected` for a local cluster that starts, and imports `module`, while the caller goes on."""
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        starting = pool.submit(stack.enter_context, local_client(workers, module))
        yield lambda requirements: contextlib.nullcontext(starting.result())


@contextlib.contextmanager
def connected(
    requirements: WorkerRequirements, client: Client | None, scheduler: str | None, workers: int | None
) -> Iterator[Client]:
    """The given client, or one of the scheduler at an address, or else one of a new local cluster."""
    if client is None and scheduler is None:
        with local_client(workers) as local:
            yield local
        return
    with contextlib.nullcontext(client) if client else _remote_client(str(scheduler)) as remote:
        check_workers(remote, requirements)
        yield remote
        with talking_to_scheduler():
            remote.run(close_idle_children, on_error="ignore")


def _remote_client(address: str) -> Client:
    """TLS and time-outs come from Dask's own configuration."""
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise CtxdaskError(f"Cannot reach the scheduler at {address}: {error}") from error
