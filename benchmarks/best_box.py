"""`best_box` beside the paper's branch and bound, dlib, Kadane's algorithm and a sweep of every box.

    python benchmarks/best_box.py DATA [--work FOLDER]

DATA holds voc2007/. The maps are those of search models trained here; FOLDER keeps them for the next run.
dlib needs g++ and Debian's libdlib-dev. The exit status is 1 if a target is missed or two answers differ.
"""

import argparse
import ctypes
import math
import pickle
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from ctxdask.core.boxes import Boxes
from ctxdask.core.fitted import run_steps
from ctxdask.core.jit import kernel
from ctxdask.core.scene import Example, Scene, TrainingSet
from ctxdask.core.simd import LANES, broadcast, load, reduce_max
from ctxdask.features import FeatureEncoder, FeatureSpec, fit_vocabulary, sample_descriptors
from ctxdask.formats.images import decode_image
from ctxdask.formats.split import load_split
from ctxdask.localize.best_box import best_box
from ctxdask.localize.model import ExactSearcher
from ctxdask.localize.settings import SearchSettings
from ctxdask.localize.top_k import best_boxes, weight_map
from ctxdask.localize.training import training_steps
from ctxdask.metrics.settings import EvaluateSettings

THETA = 1 / math.sqrt(2)
LABELS = ("bicycle", "car", "cat", "chair", "dog", "person")
TRAINING_IMAGES, SEARCHED_IMAGES, CODEBOOK_IMAGES = 600, 100, 100
TOP = 5
MODELS = {"paper": {"preset": "paper"}, "default": {}}


def read_images(voc, part, count):
    subset = voc / f"ImageSets/Main/{part}.txt"
    split = load_split(str(voc / "JPEGImages"), truth=[str(voc / "Annotations")], subset=str(subset))
    truth = split.with_labels(LABELS).truth
    for row, path in enumerate(split.images.paths[:count]):
        own = truth[truth.image == row]
        rgb = decode_image((voc / "JPEGImages" / path).read_bytes())
        yield split.images.names[row], rgb, Boxes.of(own.box, own.label, flag=own.flag)


def indexed_examples(voc):
    spec, rng = FeatureSpec(), np.random.default_rng(0)
    samples = [sample_descriptors(spec, rgb, rng) for _, rgb, _ in read_images(voc, "train", CODEBOOK_IMAGES)]
    encoder = FeatureEncoder(fit_vocabulary(spec, np.concatenate(samples), 0))
    return [
        tuple(
            Example(Scene(name, rgb.shape[1], rgb.shape[0], encoder.encode([rgb])[0]), truth, Boxes.of())
            for name, rgb, truth in read_images(voc, part, count)
        )
        for part, count in (("train", TRAINING_IMAGES), ("val", SEARCHED_IMAGES))
    ]


def learned_maps(training, searched, settings):
    """For each label, its `WeightMap` of every searched image."""
    steps = training_steps(SearchSettings(features="sift", **settings), EvaluateSettings(), LABELS)
    searcher = ExactSearcher(run_steps(steps, TrainingSet(training, LABELS)))
    prepared = [searcher.scorer.prepare(example.scene) for example in searched]
    return [
        [weight_map(searcher.scorer.score_maps(each, label).rounded(), float(theta)) for each in prepared]
        for label, theta in enumerate(searcher.fitted["theta"])
    ]


def plain_arrays(by_label):
    """(box weights, ring weights, theta) of the maps with a ring, in the form that every peer takes."""
    as_floats = partial(np.ascontiguousarray, dtype=float)
    ringed = [each for maps in by_label for each in maps if each.ring_weights is not None]
    return [(as_floats(each.box_weights), as_floats(each.ring_weights), each.theta) for each in ringed]


def cached(path, make):
    if not path.exists():
        path.write_bytes(pickle.dumps(make()))
    return pickle.loads(path.read_bytes())


def compile_dlib(work):
    source, library = Path(__file__).with_name("best_box_dlib.cpp"), work / "best_box_dlib.so"
    flags = ["-O3", "-march=native", "-DNDEBUG", "-DDLIB_NO_GUI_SUPPORT", "-shared", "-fPIC"]
    subprocess.run(["g++", *flags, source, "-o", library, "-ldlib"], check=True)
    best_sum = ctypes.CDLL(str(library)).best_sum
    best_sum.restype, best_sum.argtypes = ctypes.c_double, [ctypes.c_void_p, ctypes.c_long, ctypes.c_long]
    return best_sum


@kernel
def kadane(weights):
    """The best sum: for each pair of rows, the best run of their columns' sums."""
    height, width = weights.shape
    best, columns = -np.inf, np.empty(width)
    for top in range(height):
        columns[:] = 0
        for bottom in range(top, height):
            run = 0.0
            for x in range(width):
                columns[x] += weights[bottom, x]
                run = max(run, 0.0) + columns[x]
                best = max(best, run)
    return best


@kernel
def sweep_every_box(box_weights, ring_weights, theta):
    """The best score, from scoring every box, eight at a time in float32."""
    h, w = box_weights.shape
    pad = int(theta * w + 0.5) + LANES
    sums = np.zeros((2, h + 1, w + 1))
    for y in range(h):
        inner = outer = 0.0
        for x in range(w):
            inner, outer = inner + box_weights[y, x] - ring_weights[y, x], outer + ring_weights[y, x]
            sums[0, y + 1, x + 1], sums[1, y + 1, x + 1] = (
                sums[0, y, x + 1] + inner,
                sums[1, y, x + 1] + outer,
            )
    reach = (theta * np.arange(max(h, w) + 1) + 0.5).astype(np.int64)
    band, ring = np.full(w + LANES + 1, -np.inf, np.float32), np.zeros(w + 2 * pad + 1, np.float32)
    starts = np.zeros(w + LANES + 1, np.float32)
    best = broadcast(np.float32(-np.inf))
    for y0 in range(h):
        for y1 in range(y0 + 1, h + 1):
            above, below = max(y0 - reach[y1 - y0], 0), min(y1 + reach[y1 - y0], h)
            for x in range(w + 1):
                band[x] = starts[x] = sums[0, y1, x] - sums[0, y0, x]
                ring[pad + x] = sums[1, below, x] - sums[1, above, x]
            ring[pad + w :] = ring[pad + w]
            for width in range(1, w + 1):
                left, right = pad - reach[width], pad + width + reach[width]
                for x in range(0, w + 1 - width, LANES):
                    inside = load(band, x + width) - load(starts, x)
                    best = max(inside + (load(ring, x + right) - load(ring, x + left)), best)
    return reduce_max(best)


def milliseconds(call):
    """The lesser of two clocks: the thread's is slow to read, and the wall's counts other processes."""
    thread, wall = time.thread_time(), time.perf_counter()
    call()
    return 1e3 * min(time.perf_counter() - wall, time.thread_time() - thread)


def race(ours, peer, tolerance):
    """The best of five times, in ms, of each pair of calls that return a score. The scores must agree."""
    times = np.empty((len(ours), 2))
    for row, calls in enumerate(zip(ours, peer, strict=True)):
        scores = [np.ravel(np.array(call(), object))[0] for call in calls]
        if not math.isclose(*scores, rel_tol=tolerance, abs_tol=tolerance):
            sys.exit(f"The scores differ on map {row}: {scores}")
        for column, call in enumerate(calls):
            times[row, column] = min(milliseconds(call) for _ in range(5))
    return times.T


def report(name, times, on_average=0, at_least=0):
    ours, peer = times
    mean, least = peer.mean() / ours.mean(), (peer / ours).min()
    met = mean >= on_average and least >= at_least
    figures = f"{len(ours):5} {ours.mean():9.4f} {peer.mean():9.4f} {mean:8.1f} {least:7.1f}"
    print(f"{name:58} {figures} {on_average or '':7} {'' if met else 'MISSED'}", flush=True)
    return met


def large_maps(learned):
    rng, size = np.random.default_rng(0), (2, 190, 250)
    tiles = [np.stack([box, ring]) for box, ring, _ in learned if box.shape[0] >= 38 and box.shape[1] >= 50]
    mosaic = np.block([[tile[:, :38, :50] for tile in tiles[row:25:5]] for row in range(5)])
    return {"noise": rng.normal(size=size), "all negative": -rng.random(size), "learned tiles": mosaic}


def top_score(maps, method):
    return sum(score for score, _, _ in best_boxes(maps, 3, TOP, method=method).found)


def compare(maps, dlib):
    print(f"{'':58} {'maps':>5} {'ours, ms':>9} {'peer, ms':>9} {'ratio':>8} {'least':>7} {'target':>7}")
    for model, by_label in maps.items():
        ringed = plain_arrays(by_label)
        ours = [partial(best_box, *each) for each in ringed]
        peer = [partial(best_box, *each, "ess") for each in ringed]
        yield report(f"{model} model, with the ring, beside ess", race(ours, peer, 0), 20, 1)
        plain = [box for box, _, _ in ringed if box.max() > 0]  # dlib finds only positive sums
        ours = [partial(best_box, box) for box in plain]
        peer = [partial(dlib, box.ctypes.data, *box.shape) for box in plain]
        yield report(f"{model} model, no ring, beside dlib", race(ours, peer, 1e-9), 2)
        peer = [partial(kadane, box) for box in plain]
        yield report(f"{model} model, no ring, beside Kadane", race(ours, peer, 1e-9), 4)
        ours, peer = ([partial(top_score, maps, method) for maps in by_label] for method in ("auto", "ess"))
        report(f"{model} model, top {TOP} of {SEARCHED_IMAGES} images, beside ess", race(ours, peer, 0))
    for name, (box, ring) in large_maps(plain_arrays(maps["default"])).items():
        times = race([partial(best_box, box, ring)], [partial(sweep_every_box, box, ring, THETA)], 1e-3)
        yield report(f"250x190, {name}, beside a sweep of every box", times, 1, 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, help="a folder of your own in which to keep the maps")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        work = options.work or Path(scratch)
        work.mkdir(parents=True, exist_ok=True)
        examples = cached(work / "examples.pickle", partial(indexed_examples, options.data / "voc2007"))
        maps = {
            model: cached(work / f"{model}.pickle", partial(learned_maps, *examples, settings))
            for model, settings in MODELS.items()
        }
        return int(False in list(compare(maps, compile_dlib(work))))


if __name__ == "__main__":
    sys.exit(main())
