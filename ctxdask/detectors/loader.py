"""A detector that the job names, and the checking of what it returns."""

import hashlib
import pkgutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ctxdask.core.errors import InputError

_HOG = "ctxdask.detectors.hog:detect_people"


class Detections(NamedTuple):
    """One image's boxes, as a detector returns them."""

    boxes: np.ndarray  # (n, 4): x0, y0, x1, y1
    scores: np.ndarray
    labels: list[str]


def as_detections(boxes: Any, scores: Any, labels: Any) -> Detections:
    """Check array-likes. A single label serves every box."""
    corners, values = np.asarray(boxes, np.float64), np.asarray(scores, np.float64).ravel()
    if corners.size and corners.shape[-1:] != (4,):
        raise InputError(f"boxes must have shape (n, 4), not {corners.shape}")
    corners = corners.reshape(-1, 4)
    names = (
        [labels] * len(corners) if isinstance(labels, str) else np.asarray(labels, object).ravel().tolist()
    )
    if not len(corners) == len(values) == len(names):
        raise InputError(f"there are {len(corners)} boxes, {len(values)} scores and {len(names)} labels")
    bad = ~np.isfinite(corners).all(1) | ~np.isfinite(values) | (corners[:, 2:] < corners[:, :2]).any(1)
    if bad.any():
        row = int(bad.argmax())
        raise InputError(
            f"box {row} is reversed or not finite: {corners[row].tolist()} with score {values[row]}. "
            "Boxes are x0, y0, x1, y1."
        )
    return Detections(corners, values, [str(name) for name in names])


def stored_detections(columns: Mapping[str, np.ndarray], slot: int) -> Detections:
    """One image's rows of a block of `detections`."""
    rows = slice(columns["offset"][slot], columns["offset"][slot] + columns["count"][slot])
    return Detections(columns["box"][rows], columns["score"][rows], columns["label"][rows].tolist())


@dataclass(frozen=True)
class Detector:
    name: str  # "hog", "search" or "package.module:function"
    folder: str  # the job file's, where the user's module is looked for first

    @property
    def is_search(self) -> bool:
        return self.name == "search"

    @property
    def _target(self) -> str:
        return _HOG if self.name == "hog" else self.name

    def load(self) -> Callable[[np.ndarray], Any]:
        if self.name != "hog" and self.folder not in sys.path:
            sys.path.insert(0, self.folder)
        try:
            function = pkgutil.resolve_name(self._target)
        except Exception as error:
            raise InputError(f"cannot load the detector {self.name!r}: {error!r}") from error
        if not callable(function):
            raise InputError(f"the detector {self.name!r} is not a function")
        return function

    def source_digest(self) -> str:
        """A hash of the user's module, or of its whole package. Nothing is imported."""
        top = self.name.partition(":")[0].partition(".")[0]
        spec = None if self.name == "hog" else PathFinder.find_spec(top, [self.folder, *sys.path])
        if spec is None:
            return ""
        files = [
            path for folder in spec.submodule_search_locations or () for path in Path(folder).rglob("*.py")
        ]
        sources = filter(Path.is_file, sorted(files) or [Path(spec.origin or "")])
        return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()
