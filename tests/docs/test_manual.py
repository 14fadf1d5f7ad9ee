"""The demo, and the examples in the docs."""

import doctest
import json
import os
import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import ctxdask
from ctxdask.api.run import make_index
from ctxdask.simulate import simulate
from tests.workspace import COMMAND

ROOT = Path(__file__).parents[2]
TIMM_TO_TRANSFORMERS = {
    r"backbone\.conv_encoder\.model\.": "backbone.model.",
    r"model\.conv1\.": "model.embedder.embedder.convolution.",
    r"model\.bn1\.": "model.embedder.embedder.normalization.",
    **{rf"model\.layer{n + 1}\.": f"model.encoder.stages.{n}.layers." for n in range(4)},
    **{rf"\.conv{n + 1}\.": f".layer.{n}.convolution." for n in range(3)},
    **{rf"\.bn{n + 1}\.": f".layer.{n}.normalization." for n in range(3)},
    r"\.downsample\.0\.": ".shortcut.convolution.",
    r"\.downsample\.1\.": ".shortcut.normalization.",
}


def examples(page, language, section=""):
    text = (ROOT / page).read_text(encoding="utf-8")
    if section:
        text = text.split(f"\n## {section}\n")[1].partition("\n## ")[0]
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def walkthrough(*sections):
    """The names that these sections' examples define."""
    names = {}
    for section in sections:
        exec("\n".join(examples("docs/walkthrough.md", "python", section)), names)
    return names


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
    assert out.startswith("Rescoring removes ")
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


def test_the_detector_of_the_walkthrough(finished, monkeypatch):
    monkeypatch.chdir(finished.folder)
    rows = pd.read_csv("train/detections.csv")
    rows.assign(score=7 * rows.score - 1).to_csv("train/detections.csv", index=False)  # like HOG's margins
    finished.run(apply=None, search=None)
    names = walkthrough("A detector on the workers", "In a program")
    rgb = simulate("street").rgb
    boxes, scores, labels = names["detect_in_context"](rgb)
    assert len(boxes) == len(scores) == len(labels) > 0
    assert not np.array_equal(scores, names["detect"](rgb)[1])


def test_the_walkthrough_with_supervision(clean, monkeypatch):
    monkeypatch.chdir(clean.folder)
    names, rgb = walkthrough("In a program", "With supervision"), simulate("street").rgb
    found, model = names["search"](rgb), names["model"]
    assert [model.labels[n] for n in found.class_id] == found["class_name"].tolist() != []
    rescored = names["rescore"](rgb, found)
    assert rescored.confidence.tolist() == model.rescore(rgb, *model.search(rgb)).tolist()
    assert np.array_equal(rescored.xyxy, found.xyxy)
    assert len(names["rescore"](rgb, type(found).empty())) == 0


def test_the_walkthrough_around_a_deep_detector(clean, monkeypatch):
    """timm needs torchvision, so DETR's own weights go into transformers' ResNet, the same network."""
    transformers = pytest.importorskip("transformers")
    load = transformers.DetrForObjectDetection.from_pretrained

    def without_timm(name):
        detr, loading = load(
            name,
            backbone_config=transformers.ResNetConfig(out_indices=[1, 2, 3, 4]),
            key_mapping=TIMM_TO_TRANSFORMERS,
            output_loading_info=True,
        )
        assert not loading["missing_keys"]
        return detr

    monkeypatch.setattr(transformers.DetrForObjectDetection, "from_pretrained", without_timm)
    monkeypatch.chdir(clean.folder)
    names, rgb = walkthrough("In a program", "Around DETR"), simulate("street").rgb
    names["processor"].size = {"shortest_edge": 240, "longest_edge": 320}
    boxes, scores, labels = names["detect"](rgb)
    assert set(labels) & set(names["model"].labels)
    assert (boxes[:, 2:] > 2).any()  # pixels, not shares
    better = names["detect_in_context"](rgb)[1]
    assert better.shape == scores.shape
    assert not np.allclose(better, scores)


@pytest.mark.parametrize("page", ["docs/walkthrough.md", "docs/index.md", "README.md"])
def test_the_docs_job_files_are_valid(page):
    assert ctxdask.Job.from_dict(tomllib.loads("\n".join(examples(page, "toml")))).output == "out"


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.toml")), ids=lambda path: path.stem)
def test_the_configs_are_valid(path):
    assert ctxdask.Job.load(path).output == f"../out/{path.stem}"


def test_the_reference_pages_are_current():
    for path, text in runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]().items():
        assert path.read_text(encoding="utf-8") == text, "run python docs/generate.py"


INDEX_NAMES = {"Index", "open_index"}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.download] * (name in INDEX_NAMES))
        for name in sorted(set(ctxdask.__all__) - {"best_box", "surface_layout"})
    ],
)
def test_the_top_levels_examples(demo, monkeypatch, request, name):
    """They run in the demo's folder."""
    monkeypatch.chdir(demo[0])
    if name in INDEX_NAMES:
        make_index("apply/images", "collection", cells=6, client=request.getfixturevalue("client"))
    names, runner = {"ctxdask": ctxdask, "np": np, "Image": Image}, doctest.DocTestRunner()
    for test in doctest.DocTestFinder().find(getattr(ctxdask, name), name, globs=names):
        runner.run(test)
    assert runner.tries
    assert not runner.failures
