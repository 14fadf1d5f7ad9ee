import subprocess
import sys

import pytest

from ctxdask.core.errors import CtxdaskError, ImageError
from ctxdask.detectors.loader import Detector
from ctxdask.execution.sandbox import Sandbox, close_idle_children
from ctxdask.features import worker_device
from ctxdask.pipeline.extract.extractor import Extractor

DETECTOR = """
class OutOfMemoryError(RuntimeError): ...

def detect(rgb):
    raise OutOfMemoryError("CUDA out of memory")
"""


def test_a_full_gpu_is_not_blamed_on_an_image(tmp_path):
    (tmp_path / "greedy.py").write_text(DETECTOR)
    with Sandbox("run", 60).session(Extractor(detector=Detector("greedy:detect", str(tmp_path)))) as session:
        assert isinstance(session.process(("empty", b"")), ImageError)
        with pytest.raises(CtxdaskError, match="GPU memory"):
            session.process(("dot", b"P5 1 1 255 x"))
    close_idle_children()


def test_a_machines_processes_take_its_gpus_in_turn(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    code = "from ctxdask.execution.process_number import *; print(process_number(), flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = [subprocess.Popen([sys.executable, "-c", code], **pipes) for _ in range(4)]
    numbers = [int(worker.stdout.readline()) for worker in workers]
    for worker in workers:
        worker.communicate("\n")
    assert sorted(worker_device(number, 2) for number in numbers) == ["cuda:0", "cuda:0", "cuda:1", "cuda:1"]
