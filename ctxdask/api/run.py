"""Running a job."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ctxdask.api import results
from ctxdask.api.job import Job
from ctxdask.api.planning import index_plan, make_plan, worker_requirements
from ctxdask.core.errors import StoreError
from ctxdask.core.paths import PathLike
from ctxdask.execution import cluster
from ctxdask.execution.runner import Runner
from ctxdask.formats.listing import image_folder
from ctxdask.pipeline.build_index import build_index
from ctxdask.pipeline.metrics import Metrics
from ctxdask.pipeline.plan import Plan
from ctxdask.pipeline.stages import repairing, run_stages
from ctxdask.report.html import update_report
from ctxdask.store.output import METRICS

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
    plan = make_plan(job)
    with _running(plan, client, scheduler, workers, verify) as runner:
        metrics = run_stages(runner, plan)
        plan.output.folder.write_json(METRICS, metrics)
        folders = {name: image_folder(str(part.split.folder)) for name, part in plan.parts.items()}
        update_report(runner, folders, metrics)
    return metrics


def make_index(
    images: PathLike, output: PathLike, *, cells: int | None = None, network: str | None = None,
    client: cluster.Client | None = None, scheduler: str | None = None, workers: int | None = None,
    verify: bool = False,
) -> Metrics:  # fmt: skip
    """Index a folder's new and changed images, and return how many images it has and how many failed."""
    plan = index_plan(images, output, cells, network)
    with _running(plan, client, scheduler, workers, verify) as runner:
        return repairing(runner, plan, lambda: build_index(runner, plan))


@contextlib.contextmanager
def _running(
    plan: Plan, client: cluster.Client | None, scheduler: str | None, workers: int | None, verify: bool
) -> Iterator[Runner]:
    """A runner that holds the output's lease, and connects to a cluster when it first needs one."""
    requirements = worker_requirements(plan)
    with contextlib.ExitStack() as stack:

        def connect() -> cluster.Client:
            return stack.enter_context(cluster.connected(requirements, client, scheduler, workers))

        try:
            plan.output.refuse_foreign_files(for_index="index" in plan.parts)
            runner = Runner(
                plan.output, stack.enter_context(plan.output.lease()), connect, requirements, verify
            )
            for name, part in plan.parts.items():
                for note in part.split.notes:
                    runner.note(f"[{name}] {note}")
            yield runner
            runner.journal["finished"] = True
            runner.save_journal()
        except OSError as error:
            raise StoreError(
                f"Storage failed: {error}. Finished blocks are kept; run again to resume."
            ) from error
