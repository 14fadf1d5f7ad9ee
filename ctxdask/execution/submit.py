"""Running pieces of work on the cluster: a bounded window of them, with retries."""

import contextlib
import queue
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any, TypeVar

import distributed
from threadpoolctl import threadpool_limits

from ctxdask.core.errors import CtxdaskError
from ctxdask.core.fitted import Step
from ctxdask.core.storage_errors import with_retries
from ctxdask.execution.parcel import Parcel
from ctxdask.execution.preflight import WorkerRequirements, check_this_worker
from ctxdask.execution.scheduler_errors import talking_to_scheduler
from ctxdask.store.lease import Fence, Lease

Item = TypeVar("Item", bound=Hashable)

_ATTEMPTS = 4
_POLL_SECONDS = 5  # each look at the workers costs the scheduler milliseconds
_STALLED_POLLS = 3
_MEMORY_NEEDED = "A worker needs 1 GB of memory, and 3 GB to train on thousands of images."


@cache
def _use_one_thread() -> None:
    """The thread count can change a matrix product's last bits."""
    import scipy.linalg  # noqa: F401  (loads its BLAS, so that the limit reaches it)

    threadpool_limits(1)


def _attempt(
    fence: Fence, needs: WorkerRequirements, function: Callable[..., Any], *inputs: Parcel
) -> Parcel:
    """Run on a worker, waiting out storage errors that may pass. Every task can be repeated."""
    _use_one_thread()

    def run() -> Any:
        check_this_worker(needs)
        with fence.active():
            return function(*(each.value for each in inputs))

    return Parcel(with_retries(run))


def _submit(
    client: distributed.Client, fence: Fence, needs: WorkerRequirements, graph: Sequence[Step]
) -> list[distributed.Future]:
    futures: dict[str, distributed.Future] = {}
    for step in graph:
        # Dask groups its timings by the words before the first hyphen.
        key = f"{step.key}-{uuid.uuid4().hex}"
        inputs = (futures[need] for need in step.dependencies)
        futures[step.key] = client.submit(_attempt, fence, needs, step.run, *inputs, key=key)
    return list(futures.values())


def execute(
    client: distributed.Client,
    lease: Lease,
    needs: WorkerRequirements,
    items: Iterable[Item],
    graph_of: Callable[[Item], Sequence[Step]],
    on_step: Callable[[], None] = lambda: None,
) -> Iterator[tuple[Item, Any]]:
    """Yield each item with the result of its graph's last step, as they finish.

    A step is called with the results of those that it needs. A graph is built only when it is submitted,
    so it can use what earlier items found. `on_step` is called as each step ends.
    """
    waiting = deque(items)
    running: dict[str, tuple[Item, distributed.Future]] = {}
    ended: queue.SimpleQueue[str] = queue.SimpleQueue()
    losses: Counter[Item] = Counter()
    window, measured, stalled = 0, 0.0, 0
    try:
        while waiting or running:
            lease.check()
            if time.monotonic() - measured > _POLL_SECONDS:  # workers may join and leave
                workers = _workers(client)
                threads = sum(worker["nthreads"] for worker in workers)
                window, measured = 2 * max(threads, 1) + 1, time.monotonic()
            while waiting and len(running) < window:
                item = waiting.popleft()
                futures = _submit(client, lease.fence, needs, graph_of(item))
                running[str(futures[-1].key)] = item, futures[-1]
                while futures:  # keep no step's result alive for longer than the graph needs it
                    futures.pop().add_done_callback(lambda future: ended.put(str(future.key)))
            try:
                key = ended.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                stalled = stalled + 1 if _paused_with_nothing_running(workers) else 0
                if stalled >= _STALLED_POLLS:
                    raise _out_of_memory(workers) from None
                continue
            stalled = 0
            on_step()
            if key not in running:
                continue
            item, future = running.pop(key)
            try:
                with contextlib.nullcontext() if future.status == "error" else talking_to_scheduler():
                    result = future.result().value
            except distributed.KilledWorker as error:
                losses[item] += 1
                if losses[item] == _ATTEMPTS:
                    raise CtxdaskError(
                        f"Workers keep dying, perhaps for lack of memory. {_MEMORY_NEEDED} {error}"
                    ) from None
                waiting.append(item)
            else:
                yield item, result
    finally:
        for _, future in running.values():
            future.release()


@talking_to_scheduler()
def _workers(client: distributed.Client) -> list[dict[str, Any]]:
    return list(client.sync(client.scheduler.identity, n_workers=-1)["workers"].values())


def _paused_with_nothing_running(workers: Sequence[dict[str, Any]]) -> bool:
    """Dask pauses a worker near its memory limit. With no task left to end, it would never resume."""
    running = any(worker["metrics"].get("task_counts", {}).get("executing") for worker in workers)
    return not running and any(worker["status"] == "paused" for worker in workers)


def _out_of_memory(workers: Sequence[dict[str, Any]]) -> CtxdaskError:
    worker = next(worker for worker in workers if worker["status"] == "paused")
    return CtxdaskError(
        f"Dask has paused a worker for lack of memory: it uses {worker['metrics']['memory'] / 1e6:,.0f} MB, "
        f"and its limit is {worker['memory_limit'] / 1e6:,.0f} MB. {_MEMORY_NEEDED} Finished blocks are kept."
    )
