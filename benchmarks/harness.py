"""What the benchmarks on real data share: their arguments, the jobs in configs/, and tables."""

import argparse
import contextlib
import runpy
import time
import tomllib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import distributed

import ctxdask
from ctxdask.api.planning import make_plan
from ctxdask.api.run import execute
from ctxdask.execution.cluster import local_client
from ctxdask.execution.dry_run import pending_stages
from ctxdask.formats.split import Split, load_split
from ctxdask.pipeline.listing import listing
from ctxdask.pipeline.plan import Plan
from ctxdask.pipeline.query import output_at

CONFIGS = Path(__file__).parents[1] / "configs"
CLASSICAL = {"rescore__features": "none", "search__features": "sift"}
# Schedulers, workers and an S3 server as separate processes, as the tests start them.
processes = SimpleNamespace(**runpy.run_path(str(CONFIGS.parent / "tests/processes.py")))


def parse_arguments(description: str | None, parts: Sequence[str] = ()) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder that holds voc2007/, campus/ and inria/")
    parser.add_argument(
        "--work", type=Path, default=Path("out/benchmarks"), help="for stores, which are reused"
    )
    parser.add_argument("--workers", type=int)
    if parts:
        parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    arguments.data, arguments.work = arguments.data.absolute(), arguments.work.absolute()
    arguments.work.mkdir(parents=True, exist_ok=True)
    return arguments


@dataclass
class Bench:
    data: Path
    work: Path
    client: distributed.Client | None = None

    def job(self, config: str, **overrides: Any) -> ctxdask.Job:
        """A job of configs/, with overrides such as `search__top=5`. A data set's jobs share their stages."""
        path = CONFIGS / f"{config}.toml"
        keys = tomllib.loads(path.read_text())
        paths = {
            f"{section}.{key}": str(self.data / value.removeprefix("../data/"))
            for section in ("train", "apply")
            for key, value in keys[section].items()
            if str(value).startswith("../data/")
        }
        output = self.work / overrides.pop("output", config.partition("-")[0])
        dotted = {key.replace("__", "."): value for key, value in overrides.items()}
        return ctxdask.Job.load(path, {"output": str(output), **paths, **dotted})

    def run(self, config: str, **overrides: Any) -> dict[str, Any]:
        return execute(self.job(config, **overrides), client=self.client)


@contextlib.contextmanager
def on_cluster(arguments: argparse.Namespace) -> Iterator[Bench]:
    with local_client(arguments.workers) as client:
        yield Bench(arguments.data, arguments.work, client)


def plan_of(job: ctxdask.Job) -> Plan:
    """A job's settings and labels. Nothing is written."""
    plans = []
    pending_stages(output_at(job.locate(job.output)), lambda runner: plans.append(make_plan(runner, job)))
    return plans[0]


def split_of(plan: Plan, part: str) -> Split:
    """A part's inputs in memory. Its labels begin with the plan's."""
    index, request = plan.parts[part].index, plan.parts[part].inputs.request
    split = load_split(**vars(request), listing=listing(index.catalog.columns) if index else None)
    others = set(split.labels).intersection(plan.only_labels or split.labels).difference(plan.labels)
    return split.with_labels([*plan.labels, *sorted(others)])


def seconds_each(function: Callable, items: Sequence) -> float:
    """The processor time per item, in the best of three passes."""
    passes = []
    for _ in range(3):
        start = time.process_time()
        for item in items:
            function(item)
        passes.append(time.process_time() - start)
    return min(passes) / len(items)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """A Markdown table, a row at a time as they are measured."""
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{' --- |' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def points(value: float) -> str:
    return f"{100 * value:.1f}"


def gain(result: dict[str, Any]) -> str:
    low, high = result["interval"]["mean"]
    return f"{100 * result['gain']:+.1f} ({100 * low:+.1f} to {100 * high:+.1f})"
