"""A folder with a job file, and ways to see what a run did to it."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import distributed
import pandas as pd

import ctxdask
from ctxdask.api.run import execute

SIZE = (160, 120)
COMMAND = [sys.executable, "-m", "ctxdask"]
JOB = """\
output = "out"
block_size = 8

[train]
images = "train/images"
truth = "train/truth.csv"
detections = "train/detections.csv"

[apply]
images = "apply/images"
truth = "apply/truth.csv"
detections = "apply/detections.csv"

[rescore]
features = "none"

[search]
words = 40
cells = 20
top = 10

[evaluate]
protocol = "voc12"
"""
INDEXED_JOB = """\
output = "out"

[train]
index = "index"
truth = "train-truth.csv"
detections = "train-detections.csv"

[apply]
index = "index"
truth = "apply-truth.csv"
detections = "apply-detections.csv"

[rescore]

[search]
top = 10
"""


@dataclass
class Workspace:
    folder: Path
    client: distributed.Client

    @property
    def output(self):
        return self.folder / "out"

    def job(self, **overrides):
        """Overrides are named as in `search__top=5`."""
        dotted = {key.replace("__", "."): value for key, value in overrides.items()}
        return ctxdask.Job.load(self.folder / "job.toml", dotted)

    def run(self, **overrides):
        return execute(self.job(**overrides), client=self.client)

    def marks(self):
        """When each block was last finished, by "store/group/block"."""
        paths = self.output.glob("*.zarr/.marks/*/*.json")
        return {f"{p.parents[2].stem}/{p.parent.name}/{p.stem}": p.stat().st_mtime_ns for p in paths}

    def rerun(self, **overrides):
        """The blocks that a run makes, as {"store/group": their number}."""
        before = self.marks()
        self.run(**overrides)
        made = [block.rpartition("/")[0] for block, time in self.marks().items() if before.get(block) != time]
        return {group: made.count(group) for group in made}

    def table(self, name, output="out"):
        return ctxdask.table(self.folder / output, name)

    def metrics(self):
        return json.loads((self.output / "metrics.json").read_text())

    def command(self, *arguments):
        return subprocess.run(
            [*COMMAND, *arguments], cwd=self.folder, capture_output=True, text=True, timeout=600
        )


def assert_same_results(first, second):
    for name in ("rescored", "found"):
        assert len(ctxdask.table(first, name))
        pd.testing.assert_frame_equal(
            ctxdask.table(first, name), ctxdask.table(second, name), check_exact=True
        )
