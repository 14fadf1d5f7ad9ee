"""Randomness keyed by name, so that no result depends on order, blocks or workers."""

import hashlib
from collections.abc import Iterable

import numpy as np


def stable_hash(seed: int, *keys: str | int) -> int:
    """A 64-bit hash that is the same in every process."""
    text = "\0".join(map(str, (seed, *keys))).encode(errors="surrogateescape")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest())


def keyed_rng(seed: int, *keys: str | int) -> np.random.Generator:
    """The random stream of one purpose and name, as in ``keyed_rng(seed, "negatives", image)``."""
    return np.random.default_rng(stable_hash(seed, *keys))


def hash_order(names: Iterable[str], seed: int, purpose: str) -> list[int]:
    """The positions of `names`, sorted by hash. The first n are a random sample that is stable as names are
    added.
    """
    hashes = np.fromiter((stable_hash(seed, purpose, name) for name in names), np.uint64)
    return np.argsort(hashes, kind="stable").tolist()
