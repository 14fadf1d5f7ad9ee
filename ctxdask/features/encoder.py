"""Turning images into the stored layers that serve every label."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ctxdask.core.fitted import Fitted
from ctxdask.features.registry import BACKBONES, FeatureSpec, Layers


class FeatureEncoder:
    """Computes images' layers as a `Fitted` describes them. Making one loads no network.

    Parameters
    ----------
    fitted
        From `fit_vocabulary` or `pretrained_vocabulary`, or read from a store.
    device
        A PyTorch device for a deep network, as `worker_device` gives it. None is the CPU, without PyTorch.
    network
        Another name or folder for the same weights.
    """

    def __init__(self, fitted: Fitted, device: str | None = None, network: str | None = None) -> None:
        self.fitted = replace(fitted, info={**fitted.info, "network": network}) if network else fitted
        self.device = device
        self.spec = FeatureSpec.of(self.fitted)
        self.backbone = BACKBONES[self.spec.features]
        self.channels = {name: layer.channels(fitted) for name, layer in self.backbone.layers.items()}

    def prepare(self) -> None:
        """Load and check any network."""
        self.backbone.load(self.fitted, self.device)

    def encode(self, rgbs: Sequence[np.ndarray], cells: int | None = None) -> list[Layers]:
        """The layers of each uint8 (height, width, 3) image. `cells` overrides the grid, as for a crop."""
        return self.backbone.transform(self.fitted, rgbs, cells or self.spec.cells, self.device)
