"""The hand-written blurs, products and distances beside libraries: python benchmarks/small_kernels.py

Inputs are random, at the sizes of one image's maps. Each library version is checked to give the same numbers,
and builds its matrices outside the timed call. A ratio above 1 means that ctxdask's version is faster.
"""

import math
import sys
from functools import cache, partial

import cv2
import numpy as np
from harness import print_table, seconds_each
from scipy.ndimage import gaussian_filter1d
from sklearn.metrics.pairwise import additive_chi2_kernel

from ctxdask.core.threads import one_thread
from ctxdask.localize.scorers import kernel_svm, network, word_channels
from ctxdask.localize.scorers.filters import differences, normalized_blur
from ctxdask.maps import duplicates, saliency

GRID, SCALE = (46, 62), 15.0  # the cells of a 640x480 image, and the side of a typical box
RNG = np.random.default_rng(0)


def noise(*shape):
    return RNG.standard_normal(shape, np.float32)


@cache
def gaussian(shape, sigma):
    """Taps to 4 sigma, and the reciprocal of their weight inside the map."""
    taps = cv2.getGaussianKernel(2 * math.ceil(4 * sigma) - 1, sigma, cv2.CV_32F)
    return taps, 1 / filtered(np.ones(shape, np.float32), taps)


def filtered(plane, taps):
    return cv2.sepFilter2D(plane, -1, taps, taps, borderType=cv2.BORDER_CONSTANT)


def opencv_blur(maps, sigma):
    taps, scale = gaussian(maps.shape[1:], sigma)
    return np.array([filtered(plane, taps) for plane in maps]) * scale


@cache
def blur_matrix(size, sigma):
    matrix = gaussian_filter1d(np.eye(size), sigma, mode="constant", radius=math.ceil(4 * sigma) - 1)
    return (matrix / matrix.sum(axis=1, keepdims=True)).astype(np.float32)


def blas_blur(maps, sigma):
    rows, columns = maps.shape[1:]
    across = maps.reshape(-1, columns) @ blur_matrix(columns, sigma).T
    return blur_matrix(rows, sigma) @ across.reshape(maps.shape)


def library_channels(blur, maps, rest):
    """`word_channels.label_channels`, from numpy and a library's blur."""
    fine, middle, coarse = (blur(maps[:1], share * SCALE) for share in (0.08, 0.2, 0.45))
    mean, peak, size = maps[0].mean(), middle.max(), 3 * blur(maps[5:6] + maps[6:], 0.2 * SCALE)
    inside = fine - (peak + mean) / 2, middle - mean, middle, middle + (1 - peak), coarse - mean
    channels = np.concatenate([*inside, 8 * blur(maps[1:5], 0.1 * SCALE), size - size.mean(), rest])
    return channels, (peak - 1.3, mean, 3 * middle.std() - 2)


def compiled_forward(hidden, readout, cells):
    return network._with_edges(network._forward(hidden, readout, cells, False)[0], *GRID)


def blas_forward(hidden, readout, cells):
    active = hidden @ cells
    np.maximum(active, 0, out=active)
    heads = readout[:, : len(hidden)] @ active + readout[:, len(hidden) :] @ cells
    box, _, down, across = heads.reshape(4, *GRID)
    vertical, horizontal = (differences(side, zero_outside=True) for side in GRID)
    return box + vertical @ down + across @ horizontal.T


def races():
    """(name, ctxdask's call, {library: its call})"""
    blurs = {"OpenCV": opencv_blur, "BLAS": blas_blur}
    for planes, sigma in ((1, 1.2), (4, 1.5), (1, 6.75)):
        maps = noise(planes, *GRID)
        peers = {name: partial(blur, maps, sigma) for name, blur in blurs.items()}
        yield f"Search: blur {planes}x46x62, sigma {sigma}", partial(normalized_blur, maps, sigma), peers

    maps, rest = noise(7, *GRID), noise(11, *GRID)
    peers = {name: lambda blur=blur: library_channels(blur, maps, rest)[0] for name, blur in blurs.items()}
    yield "Search: a label's channels", lambda: word_channels.label_channels(maps, SCALE, rest)[0], peers

    layers = noise(32, 21), noise(4, 53), noise(21, math.prod(GRID))
    yield "Search: forward pass", partial(compiled_forward, *layers), {"BLAS": partial(blas_forward, *layers)}

    histograms = np.maximum(noise(800, 3000), 0)
    ours = partial(kernel_svm.chi_squared_distances, histograms[0], histograms)
    peers = {
        "scikit-learn": lambda: -additive_chi2_kernel(histograms[:1], histograms)[0],
        "OpenCV": lambda: [cv2.compareHist(histograms[0], h, cv2.HISTCMP_CHISQR_ALT) / 2 for h in histograms],
    }
    yield "Paper's search: chi-squared to 800 histograms", ours, peers

    features = noise(42, 24, 32)
    for sigma in (0.64, 8.0):
        ours = partial(saliency._blur, features, sigma, 1.0)
        yield (
            f"Saliency: blur 42x24x32, sigma {sigma}",
            ours,
            {"OpenCV": partial(opencv_blur, features, sigma)},
        )

    signatures = noise(1000, 16, 16)
    ours, peer = partial(duplicates._smoothed, signatures, 2.0), partial(opencv_blur, signatures, 2.0)
    yield "Duplicates: blur 1,000 signatures", ours, {"OpenCV": peer}


def microseconds(call):
    return 1e6 * seconds_each(lambda _: call(), range(100))


def rows():
    for name, ours, peers in races():
        for library, peer in peers.items():
            if not np.allclose(ours(), peer(), rtol=1e-3, atol=2e-3):
                sys.exit(f"{name}: {library} gives other numbers")
            own, other = microseconds(ours), microseconds(peer)
            yield name, f"{own:.0f}", library, f"{other:.0f}", f"{other / own:.1f}"


if __name__ == "__main__":
    with one_thread():
        print_table("CPU time of one call", ["Kernel", "ctxdask, us", "Library", "us", "Ratio"], rows())
