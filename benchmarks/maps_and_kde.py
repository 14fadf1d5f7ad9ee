"""Time the maps beside JPEG decoding, and the joint kernel density beside statsmodels', on one core.

    python benchmarks/maps_and_kde.py DATA

DATA/voc2007/JPEGImages holds the images.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from harness import seconds_each
from statsmodels.nonparametric.kernel_density import KDEMultivariate
from threadpoolctl import threadpool_limits

from ctxdask.fusion.perko import KernelFusion
from ctxdask.learners.kde import silverman
from ctxdask.maps.layers import compute_maps
from ctxdask.rescoring.settings import RescoreSettings

IMAGES = 300
POINTS = 100_000
PEER_SAMPLE = 2000


def time_maps(data: Path) -> None:
    paths = sorted((data / "voc2007" / "JPEGImages").glob("*.jpg"))[:IMAGES]
    files = [np.fromfile(path, np.uint8) for path in paths]
    decode = partial(cv2.imdecode, flags=cv2.IMREAD_COLOR_RGB)
    decoding, images = seconds_each(decode, files), list(map(decode, files))
    print(f"Decoding a JPEG in full: {decoding * 1e3:.2f} ms")
    for names in ("geometry", "texture", "saliency"), RescoreSettings(features="none").layers:
        mapping = seconds_each(partial(compute_maps, names=names), images)
        print(f"{', '.join(names)}: {mapping * 1e3:.2f} ms, {mapping / decoding:.1f} times the decoding")


def scores_like_the_papers(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Four correlated, clipped scores; a fifth of the detections are correct."""
    correct = random.random(POINTS) < 0.2
    shared = random.normal(0.35 + 0.2 * correct, 0.1)
    return random.normal(shared[:, None], 0.12, (POINTS, 4)).clip(0, 1), correct


def time_kde() -> None:
    random = np.random.default_rng(0)
    (scores, correct), (asked, _) = scores_like_the_papers(random), scores_like_the_papers(random)
    KernelFusion().fit(scores[:100], correct[:100]).predict_proba(asked[:1])  # compile
    start = time.process_time()
    ours = KernelFusion().fit(scores, correct).predict_proba(asked)[:, 1]
    our_time = time.process_time() - start
    true, false = (
        rows.mean() * KDEMultivariate(scores[rows], "cccc", silverman(scores[rows])).pdf(asked[:PEER_SAMPLE])
        for rows in (correct, ~correct)
    )
    peer_time = (time.process_time() - start - our_time) * POINTS / PEER_SAMPLE
    print(f"Joint KDE of 4 scores, {POINTS:,} fitted and {POINTS:,} scored: {our_time:.1f} s")
    print(
        f"statsmodels, scaled from {PEER_SAMPLE:,}: {peer_time:.0f} s, {peer_time / our_time:.0f} times that"
    )
    print(f"Largest difference in probability: {abs(ours[:PEER_SAMPLE] - true / (true + false)).max():.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        time_maps(data)
        time_kde()


if __name__ == "__main__":
    main()
