"""Both jobs on small generated images, ten detections each: python benchmarks/scale.py WORK [SIZE...]

It reports each stage's time, each process's peak memory (on Linux), the processor time that workers cannot
share, tasks, files and bytes. Two workers have 1 GB each. With --night, it adds 1% to the first size instead.
"""

import argparse
import contextlib
import itertools
import json
import os
import re
import resource
import select
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import pandas as pd
import psutil
from harness import print_table

from ctxdask.cli.demo import write_scenes
from ctxdask.core.boxes import CORNERS, Boxes
from ctxdask.pipeline.query import output_at, result_reader
from ctxdask.simulate import LABELS, simulate

PIXELS = (64, 48)
PER_FOLDER, DETECTIONS = 10_000, 10
BYTES_PER_IMAGE = 20_000  # of inputs and results, with room to spare
WORKERS, WORKER_BYTES = 2, 10**9
UNSHARED = "the client's and scheduler's processor, s", "rounds of one task, s"
QUERY = f"""
import sys, ctxdask
from ctxdask.execution.cluster import local_client
with local_client({WORKERS}) as client:
    rows = ctxdask.table(sys.argv[1], "rescored", lazy=True)
    print(rows.groupby("label")["score"].mean().compute(scheduler=client))
"""
JOB = """\
output = "out"
model = "../fitted/model.zarr"
[apply]
images = "images"
detections = "detections.csv"
[rescore]
[search]
"""
TRAINING = """\
output = "fitted"
[train]
images = "train/images"
truth = "train/truth.csv"
detections = "train/detections.csv"
[rescore]
features = "none"
cues = ["geometry", "viewpoint", "cooccurrence", "shape", "overlap", "labels"]  # one map, not four
[search]
features = "sift"
words = 300
cells = 16
"""


def write_collection(folder: Path, first: int, count: int) -> None:
    """1,000 scenes in turn, each copy with its own tint, noise, and shaken detections."""
    scenes = [simulate(f"scene-{number}", size=PIXELS) for number in range(1000)]
    pixels = np.stack([scene.rgb[..., ::-1] for scene in scenes]).astype(np.int16)
    found = [scene.detections[np.arange(DETECTIONS) % len(scene.detections)] for scene in scenes]
    found, true = (Boxes.join(each, number_images=True) for each in (found, [s.truth for s in scenes]))
    empty, random = np.setdiff1d(np.arange(len(scenes)), true.image), np.random.default_rng(first)
    for start in range(first, first + count, len(scenes)):
        names = np.array([f"{n // PER_FOLDER:03}/{n:07}" for n in range(start, start + len(scenes))])
        paths = [folder / f"images/{name}.jpg" for name in names]
        paths[0].parent.mkdir(parents=True, exist_ok=True)
        noise = random.integers(-8, 9, (len(scenes), 1, 1, 3)) + random.integers(-3, 4, pixels.shape[1:])
        for path, image in zip(paths, np.clip(pixels + noise, 0, 255).astype(np.uint8), strict=True):
            cv2.imwrite(str(path), image)
        detections = pd.DataFrame({"image": names[found.image], "label": np.array(LABELS)[found.label]})
        detections["score"] = (found.score * random.uniform(0.8, 1, len(found))).round(5)
        detections[CORNERS] = (found.box + random.uniform(0, 1, found.box.shape) * [-1, -1, 1, 1]).round(2)
        truth = pd.DataFrame({"image": names[true.image], "label": np.array(LABELS)[true.label]})
        truth[CORNERS] = true.box
        tables = {
            "detections": detections,
            "truth": pd.concat([truth, pd.DataFrame({"image": names[empty]})]),
            "manifest": pd.DataFrame({"path": [f"images/{name}.jpg" for name in names]}),
        }
        for name, rows in tables.items():
            more = start > first
            rows.to_csv(folder / f"{name}.csv", mode="a" if more else "w", header=not more, index=False)
    (folder / "job.toml").write_text(JOB)


def role(process: psutil.Process) -> str:
    command = " ".join(process.cmdline())
    return (
        "image process" if "sandbox_child" in command else "worker" if "spawn_main" in command else "client"
    )


class Run(NamedTuple):
    seconds: float
    client_seconds: float  # of processor time, with the scheduler's
    peaks: dict[str, int]  # the most memory that one process of each role ever held


def run_watched(*arguments: object) -> Run:
    """Dask shares out the limit on resident memory among its workers."""
    peaks: dict[int, tuple[str, int]] = {}
    limit = partial(resource.setrlimit, resource.RLIMIT_RSS, (WORKERS * WORKER_BYTES,) * 2)
    started, client = (
        time.perf_counter(),
        psutil.Popen([sys.executable, *map(str, arguments)], preexec_fn=limit),
    )
    while client.status() != psutil.STATUS_ZOMBIE:
        with contextlib.suppress(psutil.Error, OSError):
            for process in (client, *client.children(recursive=True)):
                if peak := re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                    peaks[process.pid] = role(process), 1024 * int(peak[1])
        select.select([handle := os.pidfd_open(client.pid)], [], [], 0.5)
        os.close(handle)
    run = Run(time.perf_counter() - started, sum(client.cpu_times()[:2]), dict(sorted(peaks.values())))
    if client.wait():
        sys.exit("The job failed.")
    return run


def run_job(folder: Path, **keys: object) -> tuple[Run, dict[str, Any]]:
    """A run, and its journal."""
    options = (f"--set=apply.{key}={json.dumps(value)}" for key, value in keys.items())
    run = run_watched("-m", "ctxdask", "run", folder / "job.toml", f"--workers={WORKERS}", *options)
    return run, output_at(folder / "out").read_journal()


def collection(work: Path, count: int) -> Path:
    """Its folder, with no output yet."""
    folder = work / str(count)
    shutil.rmtree(folder / "out", ignore_errors=True)
    if shutil.disk_usage(work).free < BYTES_PER_IMAGE * count:
        sys.exit(f"{count:,} images need {BYTES_PER_IMAGE * count / 1e9:.0f} GB of free disk in {work}.")
    if not (folder / "job.toml").exists():
        write_collection(folder, 0, count)
    return folder


def measure(work: Path, count: int, truth: bool) -> dict[str, float]:
    folder, keys = collection(work, count), {"truth": ["truth.csv"] * truth}
    (run, journal), output = run_job(folder, **keys), output_at(folder / "out")
    assert len(result_reader(output, "rescored")) == DETECTIONS * count
    assert len(result_reader(output, "found")) == 100 * len(LABELS)
    sizes, query = (
        [entry.size for entry in output.folder.entries().values()],
        run_watched("-c", QUERY, output.folder),
    )
    return {
        **{f"{stage}, s": value for stage, value in journal["seconds"].items()},
        "the rest: starting and committing, s": run.seconds - sum(journal["seconds"].values()),
        "the whole job, s": run.seconds,
        "the client's and scheduler's processor, s": run.client_seconds,
        "rounds of one task, s": journal["alone"],
        **{f"{name}'s peak, MB": peak / 1e6 for name, peak in run.peaks.items()},
        "tasks": journal["tasks"],
        "files": len(sizes),
        "bytes an image": sum(sizes) / count,
        "a rerun with nothing to do, s": run_job(folder, **keys)[0].seconds,
        "the mean score by label through Dask, s": query.seconds,
        **{f"its {name}'s peak, MB": peak / 1e6 for name, peak in query.peaks.items()},
    }


def compare_sizes(work: Path, sizes: list[int], truth: bool) -> None:
    results = {count: measure(work, count, truth) for count in sizes}
    rows = (
        [name, *(f"{(value := each.get(name, 0)):,.{int(value < 100)}f}" for each in results.values())]
        for name in results[sizes[-1]]
    )
    print_table("By the number of images", ["", *(f"{count:,}" for count in results)], rows)
    for small, large in itertools.pairwise(sizes):
        ratios = {name: results[large].get(name, 0) / (value or 1) for name, value in results[small].items()}
        unshared = sum(results[large][name] - results[small][name] for name in UNSHARED) / (large - small)
        memory = max(ratio for name, ratio in ratios.items() if "peak" in name)
        print(
            f"\nFrom {small:,} to {large:,} images, the time grows {ratios['the whole job, s']:.1f} times, "
            f"and a process's peak at most {memory:.2f} times. "
            f"Workers cannot share {1e3 * unshared:.3f} ms of each further image."
        )


def add_a_night(work: Path, count: int) -> None:
    """Starting up is all that a job of a few images does, less its packing."""

    def packing(journal: dict[str, Any]) -> float:
        return sum(
            seconds for stage, seconds in journal["seconds"].items() if re.search("pack|catalog", stage)
        )

    folder, keys = collection(work, count), {"images": "tonight.csv", "detections": ["detections.csv"]}
    listed = (folder / "manifest.csv").read_text().splitlines(keepends=True)
    (folder / "tonight.csv").write_text("".join(listed[:33]))
    pd.read_csv(folder / "detections.csv", nrows=32 * DETECTIONS).to_csv(folder / "few.csv", index=False)
    few, its_journal = run_job(folder, images="tonight.csv", detections="few.csv")
    shutil.rmtree(folder / "out")
    (folder / "tonight.csv").write_text("".join(listed))
    first, _ = run_job(folder, **keys)
    write_collection(folder / "night", count, count // 100)
    added = (folder / "night/manifest.csv").read_text().splitlines(keepends=True)[1:]
    (folder / "tonight.csv").write_text("".join([*listed, *(f"night/{path}" for path in added)]))
    night, journal = run_job(folder, **keys | {"detections": ["detections.csv", "night/detections.csv"]})
    assert len(result_reader(output_at(folder / "out"), "rescored")) == DETECTIONS * (count + len(added))
    starting = few.seconds - packing(its_journal)
    rest = night.seconds - starting - packing(journal)
    rows = {"The first run": first.seconds, "The night": night.seconds, "Of that, starting up": starting}
    rows |= {"Packing": packing(journal), "The rest": rest} | journal["seconds"]
    shares = ([name, f"{value:.1f}", f"{value / first.seconds:.1%}"] for name, value in rows.items())
    print_table(f"{len(added):,} images more than {count:,}", ["", "Seconds", "Of the first run"], shares)


def fit_model(work: Path) -> None:
    write_scenes(work / "train", (f"train-{number:03}" for number in range(300)), size=PIXELS)
    (work / "train.toml").write_text(TRAINING)
    subprocess.run([sys.executable, "-m", "ctxdask", "run", work / "train.toml"], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="for the images, which are reused, and the results")
    parser.add_argument("sizes", type=int, nargs="*", default=[10_000, 100_000], help="in whole thousands")
    parser.add_argument("--no-truth", action="store_true", help="so that nothing is evaluated")
    parser.add_argument("--night", action="store_true")
    arguments = parser.parse_args()
    fit_model(arguments.work)
    if arguments.night:
        add_a_night(arguments.work, arguments.sizes[0])
    else:
        compare_sizes(arguments.work, arguments.sizes, not arguments.no_truth)


if __name__ == "__main__":
    main()
