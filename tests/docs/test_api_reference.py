"""The docstrings of the public names, and the examples on the pages about the methods."""

import doctest
import importlib
import inspect
import pkgutil
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ctxdask
from ctxdask.core.boxes import Boxes
from ctxdask.core.scene import Scene
from ctxdask.cues.base import View
from ctxdask.cues.registry import CueOptions

ROOT = Path(__file__).parents[2]
REFERENCE = runpy.run_path(str(ROOT / "docs/api_reference.py"))
PATHS = [path for paths in REFERENCE["PUBLIC"].values() for path in paths]
# The rest of the top level needs a finished job, so test_manual.py runs its examples in the demo.
SELF_CONTAINED = [path for path in PATHS if "." in path or path in ("best_box", "surface_layout")]
METHODS = ["context", "cues", "fusion", "learners", "localize", "maps", "rescoring"]
# The first release's docs showed these, so programs use them.
RELEASED = """core.boxes.Boxes context.sampling.centres detectors.hog.detect_people cues.base.Cue.study
cues.base.Cue.fit cues.base.Cue.columns cues.base.Model cues.base.View cues.linear.LinearCue.describe
cues.registry.CUES cues.registry.Entry rescoring.training.VERSION localize.sweep.Sweep localize.sweep.Limits
localize.ess.top_boxes localize.mkl.MultipleKernelSVM maps.geometry.surface_layout maps.layers.compute_maps
maps.texture.blobworld_texture maps.saliency.itti_saliency metrics.evaluation.evaluate metrics.matching.match
metrics.evaluation.curves metrics.intervals.gain_interval metrics.calibration.calibration
metrics.settings.EvaluateSettings"""


def run_examples(page):
    names = {}
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    exec("\n".join(blocks), names)
    return names


@pytest.mark.parametrize("path", PATHS)
def test_a_public_name_has_an_example_and_describes_its_arguments(path):
    entries = list(REFERENCE["documented"](path))
    assert ">>>" in REFERENCE["sections"](entries[0][1])["Examples"]
    for name, value in entries:
        sections, signature = REFERENCE["sections"](value), REFERENCE["arguments"](value)
        assert sections[""], name
        if signature is not None:
            heads = re.findall(r"^\S[^:\n]*", sections.get("Parameters", ""), re.MULTILINE)
            assert set(re.findall(r"\w+", " ".join(heads))) == set(signature.parameters), name
        if inspect.isroutine(value) and inspect.signature(value).return_annotation is not None:
            assert "Returns" in sections, name


@pytest.mark.parametrize("path", SELF_CONTAINED)
def test_the_examples_run_with_only_the_public_names(path):
    public = {each.rpartition(".")[2]: next(REFERENCE["documented"](each))[1] for each in SELF_CONTAINED}
    for name, value in REFERENCE["documented"](path):
        example = doctest.DocTestParser().get_doctest(value.__doc__, {"np": np, **public}, name, None, None)
        assert not doctest.DocTestRunner().run(example).failed


def test_every_path_in_the_user_docs_imports():
    text = "\n".join(
        page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    )
    paths = {*re.findall(r"(?<![\w/.-])ctxdask(?:\.\w+)+", text), *(f"ctxdask.{p}" for p in RELEASED.split())}
    for module, names in re.findall(r"from (ctxdask\S*) import (.+)", text):
        paths |= {f"{module}.{name}" for name in names.split(", ")}
    assert len(paths) > len(RELEASED.split())
    for path in paths:
        assert pkgutil.resolve_name(path) is not None


def test_the_examples_of_the_best_box_page():
    assert len(run_examples("docs/best-box.md")["found"]) == 3


def test_the_cue_of_the_rescoring_page_prefers_the_middle():
    boxes = Boxes.of([[40, 40, 60, 60], [0, 0, 20, 20]])
    view = View(Scene("a", 100, 100, {}), boxes, np.zeros(2), np.ones(2))
    middle, corner = run_examples("docs/rescoring.md")["CUE"](CueOptions(), 1).columns({}, view)[:, 0]
    assert middle == 1 > corner > 0


@pytest.mark.parametrize("name", METHODS)
def test_a_package_has_all_that_it_exports(name):
    package = importlib.import_module(f"ctxdask.{name}")
    assert not any(inspect.ismodule(getattr(package, exported)) for exported in package.__all__)
    assert not hasattr(package, "missing")


def test_importing_a_package_imports_no_library():
    imports = "; ".join(f"import {ctxdask.__name__}.{name}" for name in METHODS)
    subprocess.run(
        [sys.executable, "-c", f"import sys; {imports}; assert 'numpy' not in sys.modules"], check=True
    )
