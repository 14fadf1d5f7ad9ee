"""The backbones that can describe an image's cells. Each is declared once, here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import NamedTuple

import numpy as np

from ctxdask.core.fitted import Fitted
from ctxdask.features import projection
from ctxdask.features.codebook import assign_words, fit_codebook
from ctxdask.features.colour import colour_words
from ctxdask.features.dinov2.network import Network, load_network
from ctxdask.features.dinov2.weights import DEFAULT_NETWORK, network_identity
from ctxdask.features.sift import CELL_PIXELS, dense_sift

VERSION = 1
WORDS_LAYER, PATCHES_LAYER, CLS_TOKEN_LAYER = "words", "patches", "gist"  # the stored names
_DESCRIPTORS_PER_IMAGE = 600

Layers = dict[str, np.ndarray]


@dataclass(frozen=True)
class FeatureSpec:
    """The settings that stored features depend on. The field names are stored."""

    features: str = "sift"
    cells: int = 62  # on the longer side
    words: int = 3000
    network: str = DEFAULT_NETWORK

    @classmethod
    def of(cls, fitted: Fitted) -> "FeatureSpec":
        """The settings that a `Fitted` was made with."""
        return cls(**{field.name: fitted.info[field.name] for field in fields(cls)})


class Layer(NamedTuple):
    """One array of each image: (rows, columns, channels), or (1, 1, channels) if it is not `per_cell`."""

    dtype: type
    channels: Callable[[Fitted], int]
    meaning: str
    per_cell: bool = True


class Cost(NamedTuple):
    """Of a 4:3 photograph at the default grid, roughly."""

    seconds: float  # of one core
    stored_bytes: int


@dataclass(frozen=True)
class Backbone:
    """A way to describe cells. `load` and `transform` take a PyTorch device, or None for the CPU."""

    name: str
    layers: Mapping[str, Layer]
    settings: tuple[str, ...]  # the fields of `FeatureSpec` that it reads, besides `cells`
    cells: int  # the default grid
    most_cells: int  # the finest grid that `suitable_cells` gives
    cells_per_box: float  # wanted across the median box
    cost: Cost
    sample_images: int  # how many images `fit` needs descriptors of; 0 for none
    descriptors: Callable[[FeatureSpec, np.ndarray], np.ndarray] | None
    fit: Callable[[FeatureSpec, np.ndarray, int], Fitted]
    load: Callable[[Fitted, str | None], object]
    transform: Callable[[Fitted, Sequence[np.ndarray], int, str | None], list[Layers]]


def _sift_words(codebook: Fitted, rgb: np.ndarray, cells: int) -> Layers:
    descriptors = dense_sift(rgb, cells)
    scales, rows, columns, length = descriptors.shape
    words = assign_words(codebook, descriptors.reshape(-1, length)).reshape(scales, rows, columns)
    return {WORDS_LAYER: np.stack([*words, colour_words(rgb, (rows, columns))], axis=-1)}


def _fit_dinov2(spec: FeatureSpec, samples: np.ndarray, seed: int) -> Fitted:
    identity = network_identity(spec.network)
    return replace(projection.fixed_projection(spec.network, identity), info={"weights": identity})


def _is_format_1(fitted: Fitted) -> bool:
    """Store format 1 has no hash. Its features are float32, from the whole grid, and rounded to 1."""
    return "weights" not in fitted.info


def _network(fitted: Fitted, device: str | None) -> Network:
    info = fitted.info
    return load_network(
        info["network"], identity=info.get("weights"), exact=_is_format_1(fitted), device=device
    )


def _dinov2_layers(
    fitted: Fitted, rgbs: Sequence[np.ndarray], cells: int, device: str | None
) -> list[Layers]:
    step = 1 if _is_format_1(fitted) else projection.STEP
    return [
        {
            PATCHES_LAYER: projection.project(fitted, patches, step),
            CLS_TOKEN_LAYER: token.astype(np.float16)[None, None],
        }
        for patches, token in _network(fitted, device).embed(rgbs, cells)
    ]


SIFT = Backbone(
    name="sift",
    layers={
        WORDS_LAYER: Layer(
            np.uint16,
            lambda _: len(CELL_PIXELS) + 1,
            "Each cell's RootSIFT word at three scales, then its colour",
        )
    },
    settings=("words",),
    cells=62,
    most_cells=96,
    cells_per_box=5.0,
    cost=Cost(0.009, 17_000),
    sample_images=200,
    descriptors=lambda spec, rgb: dense_sift(rgb, spec.cells),
    fit=lambda spec, samples, seed: fit_codebook(samples, spec.words, seed),
    load=lambda fitted, device: None,
    transform=lambda fitted, rgbs, cells, device: [_sift_words(fitted, rgb, cells) for rgb in rgbs],
)
DINOV2 = Backbone(
    name="dinov2",
    layers={
        PATCHES_LAYER: Layer(
            np.int8,
            lambda fitted: fitted["axes"].shape[1],
            "Each cell's DINOv2 feature, whitened by PCA; 20 is one deviation",
        ),
        CLS_TOKEN_LAYER: Layer(
            np.float16, lambda fitted: len(fitted["mean"]), "DINOv2's class token", per_cell=False
        ),
    },
    settings=("network",),
    cells=40,
    most_cells=64,
    cells_per_box=2.0,
    cost=Cost(0.25, 170_000),
    sample_images=0,
    descriptors=None,
    fit=_fit_dinov2,
    load=_network,
    transform=_dinov2_layers,
)
BACKBONES = {backbone.name: backbone for backbone in (SIFT, DINOV2)}
BACKBONE_OF_LAYER = {layer: backbone for backbone in BACKBONES.values() for layer in backbone.layers}


def suitable_cells(features: str, relative_boxes: np.ndarray) -> int:
    """The default grid, or a finer one if the median box's shorter side would span too few cells.

    The (n, 4) boxes are given as shares of their images' longer sides.
    """
    backbone = BACKBONES[features]
    if not len(relative_boxes):
        return backbone.cells
    side = np.median((relative_boxes[:, 2:] - relative_boxes[:, :2]).min(axis=1))
    return round(
        float(np.clip(backbone.cells_per_box / max(side, 1e-6), backbone.cells, backbone.most_cells))
    )


def sample_descriptors(spec: FeatureSpec, rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A few hundred of one image's descriptors, (n, d), for a backbone that needs a sample."""
    describe = BACKBONES[spec.features].descriptors
    assert describe is not None
    grid = describe(spec, rgb)
    flat = grid.reshape(-1, grid.shape[-1])
    return flat[rng.permutation(len(flat))[:_DESCRIPTORS_PER_IMAGE]]


def fit_vocabulary(spec: FeatureSpec, samples: np.ndarray, seed: int) -> Fitted:
    """The codebook or projection, from (n, d) descriptors. It holds `spec`, so it describes an encoder."""
    fitted = BACKBONES[spec.features].fit(spec, samples, seed)
    return replace(fitted, info={**asdict(spec), **fitted.info})


def pretrained_vocabulary(network: str = DEFAULT_NETWORK, cells: int = DINOV2.cells) -> Fitted:
    """The `Fitted` of a DINOv2 network and grid. It needs no images, and ``info["weights"]`` is the hash."""
    return fit_vocabulary(FeatureSpec(DINOV2.name, cells, network=network), np.empty((0, 0)), seed=0)
