"""Both jobs on voc2007 by one worker, two, and a bare pool: python benchmarks/workers.py DATA"""

import shutil
import time

import cv2
import numpy as np
import pandas as pd
from bare_pool import run_bare
from harness import CLASSICAL, Bench, parse_arguments, plan_of, print_table
from threadpoolctl import threadpool_limits

import ctxdask
from ctxdask.api.run import execute
from ctxdask.pipeline.query import output_at

WHOLE = "the whole job"


def on_workers(job: ctxdask.Job, count: int) -> dict[str, float]:
    shutil.rmtree(job.output, ignore_errors=True)
    started = time.perf_counter()
    execute(job, workers=count)
    whole = time.perf_counter() - started
    return {**output_at(job.output).read_journal()["seconds"], WHOLE: whole}


def in_bare_pool(job: ctxdask.Job, count: int) -> float:
    cells = ctxdask.open(job.output)["model/sift"].attrs["info"]["cells"]
    plan, started = plan_of(job), time.perf_counter()
    scores = run_bare(plan, cells, count)
    seconds = time.perf_counter() - started
    np.testing.assert_array_equal(scores, ctxdask.table(job.output, "rescored").score)
    return seconds


def main() -> None:
    arguments = parse_arguments(__doc__, ["dask", "bare"])
    bench = Bench(arguments.data, arguments.work)
    jobs = {count: bench.job("voc2007-rescore", output=f"workers-{count}", **CLASSICAL) for count in (1, 2)}
    one, two = (on_workers(job, count) for count, job in jobs.items())
    for name in ("rescored", "found"):
        pd.testing.assert_frame_equal(
            *(ctxdask.table(job.output, name) for job in jobs.values()), check_exact=True
        )
    rows = (
        [stage, f"{one[stage]:.1f}", f"{two[stage]:.1f}", f"{one[stage] / two[stage]:.2f}"] for stage in one
    )
    print_table("The results are identical. Seconds:", ["Stage", "One worker", "Two", "Speed-up"], rows)
    if "bare" in arguments.only:
        cv2.setNumThreads(1)
        with threadpool_limits(1):
            bare = [in_bare_pool(job, count) for count, job in jobs.items()]
        ratios = one[WHOLE] / bare[0], two[WHOLE] / bare[1]
        rows = [
            ["Seconds", f"{bare[0]:.1f}", f"{bare[1]:.1f}", f"{bare[0] / bare[1]:.2f}"],
            ["The job beside it", f"{ratios[0]:.2f}", f"{ratios[1]:.2f}", f"{ratios[0] / ratios[1]:.0%}"],
        ]
        print_table("A bare pool", ["", "One process", "Two", "Speed-up"], rows)


if __name__ == "__main__":
    main()
