"""Visual words by two-level k-means (Nister and Stewenius 2006): a descriptor meets 2 sqrt(words) centres."""

import numpy as np
from scipy import sparse

from ctxdask.core.fitted import Fitted, Parameter
from ctxdask.core.seeds import generator

_ROUNDS = 12


def fit_codebook(samples: np.ndarray, words: int, seed: int) -> Fitted:
    """At most `words` words. Branches get words in proportion to their distinct descriptors."""
    rng = generator(seed, "codebook")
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
    """For (n, d) descriptors, the nearest word within the nearest branch."""
    branch = _nearest(descriptors, codebook["branches"])
    ends = np.cumsum(codebook["branch_words"])
    words = np.empty(len(descriptors), np.uint16)
    for b in np.unique(branch):
        rows, first = np.flatnonzero(branch == b), ends[b] - codebook["branch_words"][b]
        words[rows] = first + _nearest(descriptors[rows], codebook["centres"][first : ends[b]])
    return words


def _nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    closeness = points @ centres.T
    closeness -= 0.5 * np.einsum("ij,ij->i", centres, centres)
    return closeness.argmax(axis=1)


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
