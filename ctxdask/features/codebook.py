"""Visual words by two-level k-means (Nister and Stewenius 2006): a descriptor meets 2 sqrt(words) centres."""

import numpy as np
from scipy import sparse

from ctxdask.core.fitted import Fitted, Parameter
from ctxdask.core.jit import fast_kernel
from ctxdask.core.random import keyed_rng

_ROUNDS = 12


def fit_codebook(samples: np.ndarray, words: int, seed: int) -> Fitted:
    """At most `words` words. Branches get words in proportion to their distinct descriptors."""
    rng = keyed_rng(seed, "codebook")
    rows = np.ascontiguousarray(samples, np.float32)
    samples = rows[np.sort(np.unique(rows.view(f"V{rows[0].nbytes}"), return_index=True)[1])]
    words = min(words, len(samples))
    branches = _k_means(samples, round(words**0.5), rng)
    used, branch = np.unique(_nearest(samples, branches), return_inverse=True)
    spare = np.cumsum(np.bincount(branch) - 1) * (words - len(used)) // max(len(samples) - len(used), 1)
    sizes = 1 + np.diff(spare, prepend=0)
    centres = [_k_means(samples[branch == b], size, rng) for b, size in enumerate(sizes)]
    return Fitted(
        {
            "branches": Parameter(("branch", "descriptor"), branches[used], "The first level's centres"),
            "branch_words": Parameter(("branch",), sizes, "How many words each branch holds"),
            "centres": Parameter(("word", "descriptor"), np.concatenate(centres), "The words, by branch"),
        }
    )


def assign_words(codebook: Fitted, descriptors: np.ndarray) -> np.ndarray:
    """For float32 (n, d) descriptors, the nearest word within the nearest branch."""
    branch = _nearest(descriptors, codebook["branches"]).astype(np.uint16)  # which sorts in linear time
    members = np.split(np.argsort(branch, kind="stable"), np.cumsum(np.bincount(branch))[:-1])
    centres, words, first = codebook["centres"], np.empty(len(descriptors), np.uint16), 0
    for rows, count in zip(members, codebook["branch_words"].tolist(), strict=False):
        if len(rows):
            words[rows] = first + _nearest(descriptors.take(rows, axis=0), centres[first : first + count])
        first += count
    return words


def _nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return _closest(centres @ points.T, centres)


@fast_kernel
def _closest(products: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """For each column of (centres, points) products, the first centre at the least distance."""
    best, chosen = np.full(products.shape[1], -3e38, np.float32), np.zeros(products.shape[1], np.int32)
    for centre in range(len(centres)):
        half_square = np.float32(0)
        for k in range(centres.shape[1]):
            half_square += np.float32(0.5) * centres[centre, k] * centres[centre, k]
        for point in range(len(best)):
            closeness = products[centre, point] - half_square
            chosen[point] = max(chosen[point], np.int32(centre * (closeness > best[point])))
            best[point] = max(best[point], closeness)
    return chosen


def _k_means(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    # scikit-learn's sums depend on its thread count, and its checks outweigh these small fits.
    centres = points[rng.choice(len(points), count, replace=False)]
    for _ in range(_ROUNDS):
        nearest = _nearest(points, centres)
        members = sparse.csc_array(
            (np.ones(len(points), np.float32), nearest, np.arange(len(points) + 1)), (count, len(points))
        )
        sizes = np.bincount(nearest, minlength=count)[:, None]
        np.divide(members @ points, sizes, out=centres, where=sizes > 0)
    return centres
