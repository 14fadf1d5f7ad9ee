"""The demo, and the examples in the docs."""

import json
import os
import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import ctxdask
from ctxdask.simulate import simulate
from tests.workspace import COMMAND

ROOT = Path(__file__).parents[2]


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    done = subprocess.run([*COMMAND, "demo"], cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stderr
    return folder / "ctxdask-demo", done.stdout.decode(), done.stderr.decode()


def test_the_demo_runs_both_jobs_and_leaves_a_template(demo):
    folder, out, log = demo
    assert "Traceback" not in log
    assert "\r" not in log
    assert out.startswith("Rescoring: ")
    metrics = json.loads((folder / "out/metrics.json").read_text())
    assert metrics["rescore"]["gain"] > 0.15
    assert metrics["search"]["after"]["mean"] > 0.3
    again = subprocess.run([*COMMAND, "run", "job.toml"], cwd=folder, capture_output=True, text=True)
    assert again.stdout.splitlines()[:2] == out.splitlines()[:2]


def test_the_results_page(demo, monkeypatch):
    monkeypatch.chdir(demo[0])
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    subprocess.run(["bash", "-ec", *examples("docs/results.md", "sh")], check=True)
    names = {}
    exec("\n".join(examples("docs/results.md", "python")), names)
    assert (names["people"].score >= 0.5).all()
    assert names["prior"].shape == (6, 60, 80)


def test_the_detector_of_the_walkthrough(clean, monkeypatch):
    monkeypatch.chdir(clean.folder)
    names = {}
    exec("\n".join(examples("docs/walkthrough.md", "python")), names)
    rgb = simulate("street").rgb
    boxes, scores, labels = names["detect_in_context"](rgb)
    assert len(boxes) == len(scores) == len(labels) > 0
    assert not np.array_equal(scores, names["detect"](rgb)[1])


@pytest.mark.parametrize("page", ["docs/walkthrough.md", "docs/rounds.md", "README.md"])
def test_the_docs_job_files_are_valid(page):
    assert ctxdask.Job.from_dict(tomllib.loads("\n".join(examples(page, "toml")))).output == "out"


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.toml")), ids=lambda path: path.stem)
def test_the_configs_are_valid(path):
    assert ctxdask.Job.load(path).output == f"../out/{path.stem}"


def test_the_reference_pages_are_current():
    for path, text in runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]().items():
        assert path.read_text(encoding="utf-8") == text, "run python docs/generate.py"
