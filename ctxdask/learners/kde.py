"""Gaussian kernel density estimates with Silverman's bandwidths, binned where the points are dense.

scikit-learn's has one bandwidth for all dimensions, keeps every point, and is not stored as plain arrays.
"""

import numpy as np

from ctxdask.core.jit import fast_kernel

MERGE_FROM = 8
_BLOCK = 512


def silverman(points: np.ndarray) -> np.ndarray:
    """The bandwidths of (n, d) points: ``deviation * (4 / ((d + 2) n)) ** (1 / (d + 4))``."""
    count, dimensions = points.shape
    return points.std(axis=0) * (4 / ((dimensions + 2) * count)) ** (1 / (dimensions + 4))


def binned_mixture(points: np.ndarray, bandwidths: np.ndarray) -> np.ndarray:
    """The kernel density of (n, d) points, as a float32 (2 d + 1, components) mixture of Gaussians.

    Space is cut into cells of one bandwidth. Eight or more kernels in a cell become one Gaussian with their
    weight, mean and variances; sparser ones, which shape the tails, stay exact. The rows hold the means,
    ``1 / sqrt(2 variance)``, and minus the log of the peak's height.
    """
    cells = np.floor(points / bandwidths).astype(np.int64)
    order = np.lexsort(cells.T[::-1])
    points, cells = points[order].astype(np.float64), cells[order]
    opens_cell = np.r_[True, (cells[1:] != cells[:-1]).any(axis=1)]
    cell = np.cumsum(opens_cell) - 1
    starts = np.flatnonzero(opens_cell | (np.bincount(cell)[cell] < MERGE_FROM))
    counts = np.diff(starts, append=len(points))[:, None]
    means = np.add.reduceat(points, starts) / counts
    variances = np.add.reduceat((points - means.repeat(counts[:, 0], axis=0)) ** 2, starts) / counts
    variances += bandwidths**2
    depth = np.log(2 * np.pi * variances).sum(axis=1, keepdims=True) / 2 - np.log(counts / len(points))
    return np.ascontiguousarray(np.hstack([means, (2 * variances) ** -0.5, depth]).T, np.float32)


def log_density(mixture: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The log of a mixture's density at (n, d) points. It does not underflow far from the data."""
    lowest, total = np.full(len(points), 1e30), np.zeros(len(points))
    points, energy = np.ascontiguousarray(points, np.float32), np.empty(_BLOCK, np.float32)
    for start in range(0, mixture.shape[1], _BLOCK):  # a block stays in the cache for all the points
        _add_block(
            mixture[:, start : start + _BLOCK].copy(), points, energy, energy.view(np.int32), lowest, total
        )
    return np.log(total) - lowest


@fast_kernel
def _add_block(
    block: np.ndarray, points: np.ndarray, energy: np.ndarray, energy_bits: np.ndarray, lowest: np.ndarray,
    total: np.ndarray,
) -> None:  # fmt: skip
    """Keep each point's density as ``total * exp(-lowest)``."""
    dimensions, size = points.shape[1], block.shape[1]
    single = np.float32
    shift = single(block[2 * dimensions].min())
    for point in range(len(points)):
        for k in range(size):
            energy[k] = block[2 * dimensions, k] - shift
        for d in range(dimensions):
            value = points[point, d]
            for k in range(size):
                distance = (value - block[d, k]) * block[dimensions + d, k]
                energy[k] += distance * distance
        # Floats from 0 up are ordered as their bits are, and only an integer minimum vectorises.
        least_bits = energy_bits[0]
        for k in range(size):
            least_bits = min(least_bits, energy_bits[k])
        least = np.int32(least_bits).view(np.float32)
        if least + shift > lowest[point] + 18:
            continue
        block_sum = single(0)
        for k in range(size):
            # exp(-16 x) as a polynomial to the power -16, which vectorises where exp does not.
            x = min(energy[k] - least, single(40)) * single(1 / 16)
            y = single(1) + x * (single(1) + x * (single(1 / 2) + x * (single(1 / 6) + x * single(1 / 22))))
            y *= y
            y *= y
            y *= y
            block_sum += single(1) / (y * y)
        depth = np.float64(least) + shift
        new_lowest = min(lowest[point], depth)
        total[point] = total[point] * np.exp(new_lowest - lowest[point]) + block_sum * np.exp(
            new_lowest - depth
        )
        lowest[point] = new_lowest
