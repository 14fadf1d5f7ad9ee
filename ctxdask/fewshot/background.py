"""What the search knows of a collection before any label: how to compare cells, and a sample of it."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ctxdask.core.errors import InputError
from ctxdask.core.fitted import Fitted, Parameter
from ctxdask.core.random import hash_order
from ctxdask.core.scene import Scene
from ctxdask.fewshot.cells import CELL_LAYER, Space, whitening
from ctxdask.fewshot.network import GENERIC, NETWORK, feature_weights, unprojection
from ctxdask.fewshot.summary import SUMMARY_BYTES, TOKEN, resized, summary_of, unpack

SAMPLE_SCENES, SAMPLE_SUMMARIES = 128, 1000
_SAMPLE_CELLS = 24_000
_COMPONENTS = 128
_WITHIN = 0.86  # the share of the shipped covariance, beside the collection's, in the boxes' whitening


def fit_background(
    projection: Fitted, scenes: Sequence[Scene], summaries: np.ndarray | None = None
) -> Fitted:
    """Statistics of the cells of up to `SAMPLE_SCENES` scenes, and up to `SAMPLE_SUMMARIES` summaries.

    `projection` is the one that made the stored cells. The summaries are by default the scenes' own.
    """
    if not scenes:
        raise InputError("the search needs at least one image of the collection")
    scenes = [scenes[n] for n in hash_order((scene.name for scene in scenes), 0, "background")]
    if summaries is None:
        summaries = np.stack([summary_of(scene) for scene in scenes[:SAMPLE_SUMMARIES]])
    summaries = np.unique(np.ascontiguousarray(summaries).view(f"V{SUMMARY_BYTES}"))[:, None].view(np.uint8)
    summaries = summaries[:: -(-len(summaries) // SAMPLE_SUMMARIES)]

    grids = [scene.layers[CELL_LAYER] for scene in scenes[:SAMPLE_SCENES]]
    cells = np.vstack([grid.reshape(-1, grid.shape[-1]) for grid in grids])
    cells = cells[np.random.default_rng(0).permutation(len(cells))[:_SAMPLE_CELLS]].astype(np.float32)
    restore = unprojection(projection)
    scales = np.linalg.norm(restore, axis=1)[:, None]
    covariance = np.cov(cells * scales.T, rowvar=False, bias=True, dtype=np.float32)
    mixed, generic = covariance, np.zeros((len(restore), GENERIC))
    if (weights := feature_weights(projection)) is not None:
        # Size, pose and surroundings vary within any label, so the directions that carry them count for less.
        directions = restore / np.maximum(scales, 1e-30)
        within = directions @ weights[1] @ directions.T
        mixed = _WITHIN * within / np.trace(within) + (1 - _WITHIN) * covariance / max(
            np.trace(covariance), 1e-30
        )
        generic = restore @ weights[0]

    tokens = unpack(summaries)[1]
    token_axes = whitening(np.cov(tokens, rowvar=False, bias=True), 0.4, 1)
    token_axes /= np.sqrt((((tokens - tokens.mean(axis=0)) @ token_axes) ** 2).sum(axis=1).mean()) + 1e-3
    arrays = {
        "cell_mean": (("channel",), cells.mean(axis=0), "The collection's mean cell"),
        "cell_axes": (
            ("channel", "cell_axis"), scales * whitening(covariance, 0.3, 1e-3)[:, :_COMPONENTS],
            "Axes along which cells are compared",
        ),
        "box_axes": (("channel", "box_axis"), scales * whitening(mixed, 0.65, 0.1), "The same for boxes"),
        "generic": (("channel", "generic_output"), generic, "The network's first layer, on stored cells"),
        "token_mean": (("token",), tokens.mean(axis=0), "The collection's mean class token"),
        "token_axes": (("token", "token_axis"), token_axes, "Axes along which class tokens are compared"),
    }  # fmt: skip
    parameters = {
        name: Parameter(dims, a.astype(np.float32), text) for name, (dims, a, text) in arrays.items()
    }
    parameters["summaries"] = Parameter(("sampled_image", "byte"), summaries, "A sample of the collection")
    return Fitted(parameters, {"box_network": NETWORK})


class Background:
    """The arrays of `fit_background`, ready for use. A model keeps those named in `KEPT`."""

    KEPT = "cell_mean", "cell_axes", "box_axes", "generic"

    def __init__(self, fitted: Fitted) -> None:
        if fitted.info["box_network"] != NETWORK:
            raise InputError(
                f"this needs the network {fitted.info['box_network']!r}, but ctxdask has {NETWORK!r}"
            )
        self.fitted = fitted
        self.cells = Space(fitted["cell_mean"], fitted["cell_axes"])
        self.boxes = Space(fitted["cell_mean"], fitted["box_axes"])

    @cached_property
    def regions(self) -> np.ndarray:
        """The sampled images' (images, regions, channels), in the stored cells' terms."""
        return resized(unpack(self.fitted["summaries"])[0], len(self.cells.mean))

    @cached_property
    def region_boxes(self) -> np.ndarray:
        """The same as unit vectors in the boxes' space."""
        return self.boxes.unit(self.regions)

    @cached_property
    def region_length(self) -> float:
        """The usual length of a region in the boxes' space."""
        return float(np.median(np.linalg.norm(self.boxes.project(self.regions[:64]), axis=2))) + 1e-6

    @cached_property
    def region_cells(self) -> np.ndarray:
        """Several hundred of the regions, as unit cells."""
        regions = self.regions.reshape(-1, self.regions.shape[2])
        return self.cells.unit(regions[:: 1 + len(regions) // 800])

    @cached_property
    def region_covariance(self) -> np.ndarray:
        """Among the regions, in the stored cells' terms."""
        return np.cov(self.regions.reshape(-1, self.regions.shape[2]), rowvar=False, dtype=np.float32)

    def tokens(self, class_tokens: np.ndarray) -> np.ndarray:
        """Class tokens as vectors of about unit length."""
        space = Space(self.fitted["token_mean"], self.fitted["token_axes"])
        return space.project(resized(class_tokens, TOKEN))
