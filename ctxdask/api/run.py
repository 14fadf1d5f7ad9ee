"""Running a job."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from ctxdask.api import results
from ctxdask.api.job import Job
from ctxdask.api.planning import index_plan, make_plan
from ctxdask.core.errors import StoreError
from ctxdask.core.paths import PathLike, locate
from ctxdask.execution import cluster
from ctxdask.execution.preflight import WorkerRequirements
from ctxdask.execution.runner import Runner
from ctxdask.fs import Location
from ctxdask.pipeline.build_index import build_index
from ctxdask.pipeline.metrics import Metrics
from ctxdask.pipeline.plan import Plan
from ctxdask.pipeline.stages import repairing, run_stages
from ctxdask.report.html import update_report
from ctxdask.store.output import METRICS, Output

if TYPE_CHECKING:
    import xarray


def run(job: Job | PathLike, client: cluster.Client | None = None) -> "xarray.DataTree":
    """Run a job, skipping the stages that are already done.

    Parameters
    ----------
    job : Job or path
        The job, or its file.
    client : distributed.Client, optional
        The cluster to run on. By default one is started on this machine, and stopped afterwards.

    Returns
    -------
    xarray.DataTree
        The output, as `open` gives it.

    Examples
    --------
    >>> tree = ctxdask.run("job.toml")
    >>> tree["apply/found"]["box"].shape
    (60, 4)
    """
    job = job if isinstance(job, Job) else Job.load(job)
    execute(job, client=client)
    return results.open(job.locate(job.output))


def execute(
    job: Job, *, client: cluster.Client | None = None, scheduler: str | None = None,
    workers: int | None = None, verify: bool = False,
) -> Metrics:  # fmt: skip
    """Run a job on a client, on a scheduler's address or on local workers, and return its metrics."""
    with _running(job.locate(job.output), client, scheduler, workers, verify) as runner:

        def stages() -> Metrics:
            plan = _noted(runner, make_plan(runner, job))
            metrics = run_stages(runner, plan)
            plan.output.folder.write_json(METRICS, metrics)
            update_report(runner, {name: part.inputs.folder for name, part in plan.parts.items()}, metrics)
            return metrics

        runner.output.refuse_foreign_files()
        return repairing(runner, stages)


def make_index(
    images: PathLike, output: PathLike, *, cells: int | None = None, network: str | None = None,
    client: cluster.Client | None = None, scheduler: str | None = None, workers: int | None = None,
    verify: bool = False,
) -> Metrics:  # fmt: skip
    """Index a folder's new and changed images, and return how many images it has and how many failed."""
    with _running(locate(output), client, scheduler, workers, verify) as runner:
        runner.output.refuse_foreign_files(for_index=True)
        return repairing(runner, lambda: build_index(runner, index_plan(runner, images, cells, network)))


def _noted(runner: Runner, plan: Plan) -> Plan:
    for name, part in plan.parts.items():
        for note in part.notes:
            runner.note(f"[{name}] {note}")
    return plan


def _needs_a_cluster(output: Output) -> bool:
    """Whether that is sure: the output is new, or its inputs were too large for the client last time."""
    stages = output.read_journal().get("seconds", {}) if output.folder.is_folder() else None
    return stages is None or any(stage.endswith(" inputs") for stage in stages)


@contextlib.contextmanager
def _running(
    folder: str, client: cluster.Client | None, scheduler: str | None, workers: int | None, verify: bool
) -> Iterator[Runner]:
    """A runner that takes the output's lease, and connects to a cluster, when it first needs them."""
    output = Output(Location(folder))
    needs = WorkerRequirements(((output.folder, ".ctxdask"),))
    try:
        with contextlib.ExitStack() as stack:
            connect: Any = partial(cluster.connected, client=client, scheduler=scheduler, workers=workers)
            if client is None and scheduler is None and _needs_a_cluster(output):
                connect = stack.enter_context(cluster.starting_early(workers, run_stages.__module__))
            runner = Runner(output, output.lease(), connect, needs, verify)
            yield stack.enter_context(contextlib.closing(runner))
            runner.journal["finished"] = True
            runner.save_journal()
    except OSError as error:
        raise StoreError(
            f"Storage failed: {error}. Finished blocks are kept; run again to resume."
        ) from error
