"""The review page in Chromium, with the truth in place of a person.

python benchmarks/review.py rounds INDEX TRUTH LABEL   # actions and times, beside `ctxdask search`
python benchmarks/review.py likely INDEX TRUTH         # how well "likely" finds match unboxed objects
"""

import argparse
import runpy
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
from harness import print_table

import ctxdask
from ctxdask.api.export import LIKELY_SCORE
from ctxdask.core.boxes import CORNERS, Flag, areas, pairwise_iou
from ctxdask.pipeline.examples import LabelledImage

driver = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "tests/review/driver.py")))
ALL_VISIBLE = """number => document.querySelector("#tally").textContent.startsWith(`Round ${number} `)
    && document.querySelectorAll(".card.loaded .box").length == 30"""
SHOWN = "([card, verdict]) => card.dataset.verdict == verdict || !card.isConnected"


def objects_by_label(index, truth):
    """Each label's boxes by image."""
    found = {}
    for example in index.read_examples([truth]):
        for label in set(example.labels):
            rows = (np.array(example.labels) == label) & (np.array(example.flags) == Flag.COUNTED)
            if rows.any():
                found.setdefault(label, {})[example.image] = example.boxes[rows]
    return found


def is_right(objects, image, box):
    """large_index.py's variants have displaced boxes, so their source need only have the label."""
    source, variant, _ = image.rpartition("~")
    return source in objects if variant else driver.matches(box, objects.get(image, ()))


def seconds(*arguments):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "ctxdask", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start


def verdict_seconds(tab):
    """From a click to the card showing its verdict, which is then cleared. A new round may replace it."""
    card, laps = tab.page.query_selector(".card"), [time.perf_counter()]
    for verdict in ("no", ""):
        card.evaluate("card => card.click()")
        tab.page.wait_for_function(SHOWN, arg=[card, verdict], polling=5)
        laps.append(time.perf_counter())
    return laps[1] - laps[0]


def rounds(path, truth, label):
    index = ctxdask.open_index(path)
    objects = objects_by_label(index, truth)[label]
    name = sorted(objects)[len(objects) // 2]
    box, rows = objects[name][areas(objects[name]).argmax()], []
    with TemporaryDirectory() as folder, driver.chromium() as browser:
        verdicts = Path(folder, "verdicts.csv")
        with driver.review_command(path, "--verdicts", verdicts) as (_, address):
            tab = driver.Tab(browser, address)
            tab.open_image(name)
            tab.drag(index.size(name), box[:2], box[2:])
            tab.name_label(label)
            for number in (1, 2, 3):
                tab.until_round(number)
                wrong = tab.reject_wrong(label, partial(is_right, objects))
                start = time.perf_counter()
                tab.press("Enter")
                tab.page.wait_for_function(ALL_VISIBLE, arg=number + 1, polling=50)
                page = time.perf_counter() - start
                command = seconds("search", path, "--examples", verdicts, "--top", 30)
                rows.append(
                    [number, wrong, wrong + 1, f"{page:.2f}", f"{command:.2f}", f"{page / command:.2f}"]
                )
            idle, busy = [verdict_seconds(tab) for _ in range(5)], []
            tab.press("r")
            while tab.page.is_visible("#progress") or not busy:
                busy.append(verdict_seconds(tab))
        header = ["Round", "Wrong", "Actions", "To 30 visible finds (s)", "ctxdask search (s)", "Ratio"]
        print_table(f"{label}, from one box, in {len(index):,} images", header, rows)
        idle, busy = (f"{1000 * statistics.median(each):.0f} ms" for each in (idle, busy))
        print(f"\nA verdict shows in {idle}, and during a search in {busy}.")
        if "~" not in "".join(index.names):  # variants have no files
            options = ["--images", index.folder, "--index", path, "--format", "yolo", "--split", 0.2]
            took = seconds("export", "--truth", verdicts, *options, "--to", Path(folder, "set"))
            print(f"The export takes {took:.1f} s.")


def likely(path, truth):
    """Accept the largest object in each of 20 images of a label, and search those images for the others."""
    index, rng = ctxdask.open_index(path), np.random.default_rng(0)
    scores, right, unboxed = [], [], 0
    for label, objects in sorted(objects_by_label(index, truth).items()):
        names = rng.permutation(sorted(objects))[:20].tolist()
        largest = {name: areas(objects[name]).argmax() for name in names}
        examples = [LabelledImage(name, objects[name][[n]], [label]) for name, n in largest.items()]
        left = {name: np.delete(objects[name], n, axis=0) for name, n in largest.items()}
        unboxed += sum(map(len, left.values()))
        finds = index.find(examples, top=2000, only=names).table
        for name, score, box in zip(finds["image"], finds["score"], finds[CORNERS].to_numpy(), strict=True):
            iou = pairwise_iou(box[None], left[name])[0]
            scores.append(score)
            right.append(iou.max(initial=0) >= 0.5)
            left[name] = np.delete(left[name], iou.argmax(), axis=0) if right[-1] else left[name]
    rows = []
    for least in (-0.4, -0.2, 0, 0.2, 0.4, 0.6):
        kept = np.array(right)[np.array(scores) >= least]
        rows.append(
            [
                f"{least}{' (used)' * (least == LIKELY_SCORE)}",
                len(kept),
                f"{kept.mean():.0%}",
                f"{kept.sum() / unboxed:.0%}",
            ]
        )
    print_table(f"{unboxed:,} objects without a box", ["Least score", "Finds", "Precision", "Recall"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["rounds", "likely"])
    parser.add_argument("inputs", nargs="+", metavar="INDEX TRUTH [LABEL]")
    arguments = parser.parse_args()
    {"rounds": rounds, "likely": likely}[arguments.part](*arguments.inputs)
