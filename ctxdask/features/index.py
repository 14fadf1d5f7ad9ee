"""Turning images into the stored grids that serve every label."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from ctxdask.core.fitted import Fitted
from ctxdask.features import dinov2
from ctxdask.features.codebook import assign_words, fit_codebook
from ctxdask.features.colour import colour_words
from ctxdask.features.projection import CHANNELS, fit_projection, project
from ctxdask.features.sift import CELL_PIXELS, dense_sift

VERSION = 1
LAYERS: dict[str, tuple[type, int, str]] = {
    "words": (np.uint16, len(CELL_PIXELS) + 1, "Each cell's RootSIFT word at three scales, then its colour"),
    "patches": (np.int8, CHANNELS, "Each cell's DINOv2 feature, whitened by PCA; 20 is one deviation"),
    "gist": (np.float16, 384, "DINOv2's class token"),
}
SAMPLE_IMAGES = {"sift": 200, "dinov2": 64}
_SAMPLES_PER_IMAGE = {"sift": 600, "dinov2": 400}
_CELLS = {"sift": (62, 96, 5.0), "dinov2": (28, 64, 2.0)}  # fewest, most, and wanted across a small box


@dataclass(frozen=True)
class IndexSpec:
    """Everything that the stored grids depend on, besides the images."""

    features: str = "sift"
    cells: int = 62  # on the longer side
    words: int = 3000
    network: str = dinov2.DEFAULT_MODEL


def suitable_cells(features: str, relative_boxes: np.ndarray) -> int:
    """Cells on the longer side, given boxes as shares of their images' longer sides.

    The shorter side of the median box should span 5 cells for SIFT and 2 for DINOv2, within limits.
    """
    fewest, most, wanted = _CELLS[features]
    if not len(relative_boxes):
        return fewest
    side = np.median((relative_boxes[:, 2:] - relative_boxes[:, :2]).min(axis=1))
    return round(float(np.clip(wanted / max(side, 1e-6), fewest, most)))


def sample_descriptors(spec: IndexSpec, rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A few hundred of one image's descriptors, (n, d), for `fit_vocabulary`."""
    if spec.features == "sift":
        grid = dense_sift(rgb, spec.cells)
    else:
        grid = dinov2.embed(rgb, spec.cells, spec.network)[0]
    flat = grid.reshape(-1, grid.shape[-1])
    return flat[rng.permutation(len(flat))[: _SAMPLES_PER_IMAGE[spec.features]]]


def fit_vocabulary(spec: IndexSpec, samples: np.ndarray, seed: int) -> Fitted:
    """The codebook or the PCA of (n, d) descriptors. It carries `spec`, so it is all that indexing needs."""
    fitted = fit_codebook(samples, spec.words, seed) if spec.features == "sift" else fit_projection(samples)
    return replace(fitted, info=asdict(spec))


class Indexer:
    """Makes the `layers` of images, with the given number of `channels` in each."""

    def __init__(self, fitted: Fitted) -> None:
        self.fitted = fitted
        self.spec = IndexSpec(**{key: fitted.info[key] for key in asdict(IndexSpec())})
        if self.spec.features == "sift":
            self.channels = {"words": LAYERS["words"][1]}
        else:
            self.channels = {"patches": CHANNELS, "gist": len(fitted["mean"])}
        self.layers = tuple(self.channels)

    @property
    def batch(self) -> int:
        """How many images `index` likes at once. Asking loads the network."""
        return 1 if self.spec.features == "sift" else dinov2.batch_size(self.spec.network)

    def index(self, rgbs: Sequence[np.ndarray]) -> list[dict[str, np.ndarray]]:
        """The layers of each uint8 (H, W, 3) image."""
        if self.spec.features == "sift":
            return [{"words": self._words(rgb)} for rgb in rgbs]
        return [
            {"patches": project(self.fitted, patches), "gist": token.astype(np.float16)[None, None]}
            for patches, token in dinov2.embed_many(rgbs, self.spec.cells, self.spec.network)
        ]

    def _words(self, rgb: np.ndarray) -> np.ndarray:
        descriptors = dense_sift(rgb, self.spec.cells)
        scales, rows, columns, length = descriptors.shape
        words = assign_words(self.fitted, descriptors.reshape(-1, length)).reshape(scales, rows, columns)
        return np.stack([*words, colour_words(rgb, (rows, columns))], axis=-1)
