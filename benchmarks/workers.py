"""One worker against two, on both jobs of voc2007 from nothing: python benchmarks/workers.py DATA"""

import shutil
import time

import pandas as pd
from harness import Bench, parse_arguments, print_table

import ctxdask
from ctxdask.front.results import output_at
from ctxdask.front.run import execute


def main() -> None:
    arguments = parse_arguments(__doc__)
    bench = Bench(arguments.data, arguments.work)
    outputs, seconds = [arguments.work / f"workers-{count}" for count in (1, 2)], []
    for count, output in enumerate(outputs, 1):
        shutil.rmtree(output, ignore_errors=True)
        job = bench.job("voc2007-rescore", output=output, search={})
        started = time.perf_counter()
        execute(job, workers=count)
        whole = time.perf_counter() - started
        seconds.append({**output_at(output).read_journal()["seconds"], "the whole job": whole})
    for name in ("rescored", "found"):
        pd.testing.assert_frame_equal(*(ctxdask.table(output, name) for output in outputs), check_exact=True)
    one, two = seconds
    rows = (
        [stage, f"{one[stage]:.1f}", f"{two[stage]:.1f}", f"{one[stage] / two[stage]:.2f}"] for stage in one
    )
    print_table("The results are identical. Seconds:", ["Stage", "One worker", "Two", "Speed-up"], rows)


if __name__ == "__main__":
    main()
