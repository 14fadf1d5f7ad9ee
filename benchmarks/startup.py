"""What a user waits for: the command line, a query, the demo, one image. python benchmarks/startup.py DATA"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import parse_arguments, print_table

from ctxdask.fs import Location
from ctxdask.store import schema
from ctxdask.store.output import Output

ROWS, IMAGES, LABELS = 10_000_000, 1_000_000, 20
COMMAND = [sys.executable, "-m", "ctxdask"]


def seconds(command: list, runs: int = 5, **environment: str) -> float:
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)
        times.append(time.perf_counter() - started)
    return min(times)


def write_large_table(folder: Path) -> None:
    random, store = np.random.default_rng(0), Output(Location(str(folder))).store("apply")
    sides = np.full(IMAGES, 500)
    columns = schema.fill(
        schema.RANKED,
        image=random.integers(IMAGES, size=ROWS),
        label=np.arange(ROWS) % LABELS,
        box=random.uniform(0, 250, (ROWS, 4)).round(1) + np.array([0, 0, 250, 250]),
        score=np.sort(random.random(ROWS))[::-1],
        rank=np.arange(ROWS) // LABELS,
        label_name=[f"label{number}" for number in range(LABELS)],
        image_name=[f"{number:07}" for number in range(IMAGES)],
        image_path=[f"{number:07}.jpg" for number in range(IMAGES)],
        image_width=sides,
        image_height=sides,
        image_failed=sides == 0,
    )
    store.create()
    store.commit("found", {None: store.group("found").write(None, "generated", columns)}, {})


def main() -> None:
    arguments = parse_arguments(__doc__)
    with tempfile.TemporaryDirectory(dir=arguments.work) as scratch:
        write_large_table(Path(scratch))
        imports = seconds([sys.executable, "-c", "import xarray, zarr"])
        query = [*COMMAND, "query", scratch, "found", "--top", "10"]
        times = {
            "`ctxdask --help`": seconds([*COMMAND, "--help"]),
            f"The top 10 of {ROWS:,} rows": seconds(query),
            "The same, of one label": seconds([*query, "--label", "label7"]),
        }
        for name in ("cold", "warm"):
            demo = [*COMMAND, "demo", f"{scratch}/{name}"]
            times[f"`ctxdask demo`, numba's cache {name}"] = seconds(
                demo, 1, NUMBA_CACHE_DIR=f"{scratch}/numba"
            )
    rows = ([name, f"{each:.2f}", f"{each / imports:.2f}"] for name, each in times.items())
    print_table(f"Importing xarray and zarr takes {imports:.2f} s", ["", "Seconds", "Times the import"], rows)


if __name__ == "__main__":
    main()
