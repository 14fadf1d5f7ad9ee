"""Features of an image's cells, which the search and the deep cues read."""

import importlib
from typing import TYPE_CHECKING, Any

# Imported on first use, so that importing one module does not import the rest.
_MODULES = {
    "BACKBONES": "registry",
    "BACKBONE_OF_LAYER": "registry",
    "Backbone": "registry",
    "CLS_TOKEN_LAYER": "registry",
    "DEFAULT_NETWORK": "dinov2.weights",
    "DeviceError": "devices",
    "FeatureEncoder": "encoder",
    "FeatureSpec": "registry",
    "PATCHES_LAYER": "registry",
    "channel_scales": "projection",
    "fit_vocabulary": "registry",
    "gpu_count": "devices",
    "is_out_of_memory": "devices",
    "network_identity": "dinov2.weights",
    "pretrained_vocabulary": "registry",
    "sample_descriptors": "registry",
    "suitable_cells": "registry",
    "worker_device": "devices",
}
__all__ = [
    "BACKBONES", "BACKBONE_OF_LAYER", "CLS_TOKEN_LAYER", "DEFAULT_NETWORK", "PATCHES_LAYER", "Backbone",
    "DeviceError", "FeatureEncoder", "FeatureSpec", "channel_scales", "fit_vocabulary", "gpu_count",
    "is_out_of_memory", "network_identity", "pretrained_vocabulary", "sample_descriptors", "suitable_cells",
    "worker_device",
]  # fmt: skip

if TYPE_CHECKING:
    from ctxdask.features.devices import DeviceError, gpu_count, is_out_of_memory, worker_device
    from ctxdask.features.dinov2.weights import DEFAULT_NETWORK, network_identity
    from ctxdask.features.encoder import FeatureEncoder
    from ctxdask.features.projection import channel_scales
    from ctxdask.features.registry import (
        BACKBONE_OF_LAYER,
        BACKBONES,
        CLS_TOKEN_LAYER,
        PATCHES_LAYER,
        Backbone,
        FeatureSpec,
        fit_vocabulary,
        pretrained_vocabulary,
        sample_descriptors,
        suitable_cells,
    )


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
