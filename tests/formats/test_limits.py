"""Each limit of docs/inputs.md refuses in a process whose memory and processor time are capped."""

import io
import os
import subprocess
import sys

import pytest
from PIL import Image

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and /proc")

# The caps are over what the imports took. Each case runs in a fork, so that they are paid for once.
CHILD = """
import os, resource, sys
import cv2
from ctxdask import CtxdaskError, Job
from ctxdask.formats.images import decode_image
from ctxdask.formats.split import load_split

for call in sys.stdin:
    if os.fork() == 0:
        cap = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + 200 * 2**20
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
        try:
            exec(call)
        except (CtxdaskError, MemoryError) as error:
            print(ascii(error), end="", flush=True)
        os._exit(0)
    print(f" (status {os.wait()[1]})", flush=True)
"""


@pytest.fixture(scope="module")
def capped():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CHILD], **pipes) as child:

        def run(call, folder="."):
            print(f"os.chdir({str(folder)!r}); {call}", file=child.stdin, flush=True)
            return child.stdout.readline()

        yield run


def huge_bitmap():
    """A header of 30,000 x 30,000, for which OpenCV would set aside 2.7 GB."""
    Image.new("RGB", (1, 1)).save(file := io.BytesIO(), "BMP")
    return file.getvalue()[:18] + (30_000).to_bytes(4, "little") * 2 + file.getvalue()[26:]


def entities():
    levels = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
    return f'<!DOCTYPE a [<!ENTITY e0 "x">{levels}]><annotation>&e10;</annotation>'


def aliases():
    levels = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 10}]\n" for n in range(10))
    return f"a0: &a0 [x]\n{levels}names: *a10"


HEADER = "image,label,score,x0,y0,x1,y1\n"
TRUTH, SCORED = "load_split('images', truth=[{!r}])", "load_split('images', detections=[{!r}])"
YOLO_TRUTH, JOB = "load_split('images', truth=['t'])", "Job.load({!r})"
CASES = {  # the file, its content or else its size, what reads it, and the message
    "pixels": ("a.bmp", huge_bitmap, "decode_image(open({!r}, 'rb').read())", "limit of 80,000,000 pixels"),
    "XML size": ("b.xml", 2**32, TRUTH, "limit of 16,777,216"),
    "YOLO size": ("t/b.txt", 2**32, YOLO_TRUTH, "limit of 16,777,216"),
    "YAML size": ("data.yaml", 2**32, TRUTH, "limit of 1,048,576"),
    "JSON size": ("t.json", 2**32, TRUTH, "limit of 2,147,483,648"),
    "list size": ("list.txt", 2**32, "load_split('images', subset={!r})", "limit of 2,147,483,648"),
    "job size": ("job.toml", 2**32, JOB, "limit of 1,048,576"),
    "endless CSV header": ("d.csv", 2**32, SCORED, "expected a CSV header"),
    "CSV boxes": ("d.csv", lambda: HEADER + "b,c,1,1,1,2,2\n" * 5_000_000, SCORED, "limit of 10,000 boxes"),
    "YOLO boxes": ("t/b.txt", lambda: "0 1 1 1 1\n" * 1_600_000, YOLO_TRUTH, "limit of 10,000 boxes"),
    "coordinate": ("d.csv", lambda: HEADER + "b,c,1,1,1,2,1e9", SCORED, "limit of 10,000,000"),
    "JSON nesting": ("t.json", lambda: '{"a":' + "[" * 10**7, TRUTH, "nests deeper"),
    "XML nesting": ("b.xml", lambda: "<a>" * 5_000_000, TRUTH, "limit of 32 levels"),
    "XML elements": ("b.xml", lambda: "<a>" + "<b/>" * 4_000_000, TRUTH, "limit of 300,000 XML elements"),
    "XML entities": ("b.xml", entities, TRUTH, "entities, of which the limit is 0"),
    "YAML nesting": ("data.yaml", lambda: "[" * 10**6, TRUTH, "nests deeper"),
    "YAML aliases": ("data.yaml", aliases, TRUTH, "expected `names`"),
    "TOML nesting": ("job.toml", lambda: "a = " + "[" * 10**6, JOB, "nested too deeply"),
    "TOML key": ("job.toml", lambda: 'a."b".' * 100_000 + "c = 1", JOB, "limit of 32 parts"),
    "folders": ("images/" + "a/" * 40 + "b.jpg", 0, "load_split('images')", "limit of 32"),
}


@pytest.mark.parametrize("case", CASES)
def test_limit(files, capped, case):
    name, content, call, message = CASES[case]
    path = files.write(name, content() if callable(content) else "")
    if not callable(content):
        os.truncate(path, content)  # sparse, so it takes no disk
    said = capped(call.format(name), files.root)
    os.unlink(path)
    assert message in said


def test_an_oversized_image_is_not_read_for_its_size(files, capped):
    files.write("t/b.txt", "0 .5 .5 .2 .2")
    os.truncate(files.write("images/b.png", ""), 2**32)
    assert capped(f"print({YOLO_TRUTH}.notes, end='', flush=True)", files.root).startswith(
        '["the size of 1 im'
    )


def test_the_cap_is_real(capped):
    assert capped("bytes(2**28)").startswith("MemoryError")
