"""Both jobs on small generated images, ten detections each: python benchmarks/scale.py WORK [SIZE...]

It reports each stage's time, each process's peak memory (on Linux), tasks, files and bytes.
"""

import argparse
import contextlib
import itertools
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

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


def write_collection(folder: Path, first: int, count: int, suffix: str = "") -> None:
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
            f"detections{suffix}": detections,
            f"truth{suffix}": pd.concat([truth, pd.DataFrame({"image": names[empty]})]),
            f"manifest{suffix}": pd.DataFrame({"path": [f"images/{name}.jpg" for name in names]}),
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


def run_watched(job: Path) -> tuple[float, dict[str, int]]:
    """A job's seconds, and the most memory that one process of each role ever held."""
    peaks: dict[int, tuple[str, int]] = {}
    started, client = time.perf_counter(), psutil.Popen([sys.executable, "-m", "ctxdask", "run", str(job)])
    while client.poll() is None:
        with contextlib.suppress(psutil.Error, OSError):
            for process in (client, *client.children(recursive=True)):
                if peak := re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                    peaks[process.pid] = role(process), 1024 * int(peak[1])
        with contextlib.suppress(psutil.TimeoutExpired):
            client.wait(1)
    if client.returncode:
        sys.exit("The job failed.")
    return time.perf_counter() - started, dict(sorted(peaks.values()))


def measure(work: Path, count: int) -> dict[str, float]:
    folder = work / str(count)
    shutil.rmtree(folder / "out", ignore_errors=True)
    if shutil.disk_usage(work).free < BYTES_PER_IMAGE * count:
        sys.exit(f"{count:,} images need {BYTES_PER_IMAGE * count / 1e9:.0f} GB of free disk in {work}.")
    if not (folder / "job.toml").exists():
        write_collection(folder, 0, count)
    seconds, peaks = run_watched(folder / "job.toml")
    output = output_at(folder / "out")
    assert len(result_reader(output, "rescored")) == DETECTIONS * count
    assert len(result_reader(output, "found")) == 100 * len(LABELS)
    journal, sizes = output.read_journal(), [entry.size for entry in output.folder.entries().values()]
    return {
        **{f"{stage}, s": value for stage, value in journal["seconds"].items()},
        "the rest: reading inputs, starting, committing, s": seconds - sum(journal["seconds"].values()),
        "the whole job, s": seconds,
        **{f"{name}'s peak, MB": peak / 1e6 for name, peak in peaks.items()},
        "tasks": journal["tasks"],
        "files": len(sizes),
        "bytes an image": sum(sizes) / count,
        "a rerun with nothing to do, s": run_watched(folder / "job.toml")[0],
    }


def fit_model(work: Path) -> None:
    write_scenes(work / "train", (f"train-{number:03}" for number in range(300)), size=PIXELS)
    (work / "train.toml").write_text(TRAINING)
    subprocess.run([sys.executable, "-m", "ctxdask", "run", work / "train.toml"], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="for the images, which are reused, and the results")
    parser.add_argument("sizes", type=int, nargs="*", default=[10_000, 100_000], help="in whole thousands")
    arguments = parser.parse_args()
    fit_model(arguments.work)
    results = {count: measure(arguments.work, count) for count in arguments.sizes}
    first = results[arguments.sizes[0]]
    rows = (
        [name, *(f"{each[name]:,.{int(each[name] < 100)}f}" for each in results.values())] for name in first
    )
    print_table("By the number of images", ["", *(f"{count:,}" for count in results)], rows)
    for small, large in itertools.pairwise(results):
        growth = results[large]["the whole job, s"] / results[small]["the whole job, s"]
        print(f"\nFrom {small:,} to {large:,} images, the time grows {growth:.1f} times.")


if __name__ == "__main__":
    main()
