"""From pixels to layers and detections. Workers and in-memory models both come through here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ctxdask.core.errors import ImageError
from ctxdask.core.fitted import Fitted
from ctxdask.core.random import keyed_rng
from ctxdask.core.scene import SIGNATURE
from ctxdask.detectors.loader import Detections, Detector, as_detections
from ctxdask.execution.process_number import process_number
from ctxdask.features import (
    DeviceError,
    FeatureEncoder,
    FeatureSpec,
    gpu_count,
    is_out_of_memory,
    sample_descriptors,
    worker_device,
)
from ctxdask.formats.images import decode_image
from ctxdask.maps.duplicates import image_signature, signature_of_colour
from ctxdask.maps.layers import compute_maps


class ImageFeatures(NamedTuple):
    """All that is kept of a decoded image."""

    width: int
    height: int
    layers: dict[str, np.ndarray]
    detections: Detections | None


def _encoder(vocabulary: Fitted, network: str | None) -> FeatureEncoder:
    if "network" not in FeatureEncoder(vocabulary).backbone.settings:
        return FeatureEncoder(vocabulary)
    gpus = gpu_count()
    return FeatureEncoder(vocabulary, worker_device(process_number() if gpus > 1 else 0, gpus), network)


@dataclass(frozen=True)
class Extractor:
    """What to compute from each image. Calling it on files' bytes decodes each once."""

    maps: tuple[str, ...] = ()
    vocabularies: tuple[Fitted, ...] = ()
    detector: Detector | None = None
    signature: bool = False
    network: str | None = None

    @cached_property
    def _encoders(self) -> list[FeatureEncoder]:
        return [_encoder(vocabulary, self.network) for vocabulary in self.vocabularies]

    @cached_property
    def _detect(self) -> Callable[[np.ndarray], Any] | None:
        return self.detector.load() if self.detector else None

    def prepare(self) -> None:
        """Load what is slow to load."""
        self._detect  # noqa: B018  (a detector that cannot be loaded is the job's fault, not an image's)
        for encoder in self._encoders:
            encoder.prepare()

    def extract(self, rgbs: Sequence[np.ndarray]) -> list[ImageFeatures]:
        layers = [compute_maps(rgb, self.maps) if self.maps else {} for rgb in rgbs]
        for merged, rgb in zip(layers, rgbs, strict=True) if self.signature else ():
            colour = merged.get("colour")
            merged[SIGNATURE] = image_signature(rgb) if colour is None else signature_of_colour(colour)
        for encoder in self._encoders:
            for merged, grids in zip(layers, encoder.encode(rgbs), strict=True):
                merged.update(grids)
        # The detector comes last, in case it draws on its input.
        return [
            ImageFeatures(rgb.shape[1], rgb.shape[0], grids, self._detections(rgb))
            for rgb, grids in zip(rgbs, layers, strict=True)
        ]

    def _detections(self, rgb: np.ndarray) -> Detections | None:
        if self._detect is None:
            return None
        try:
            return as_detections(*self._detect(rgb))
        except Exception as error:
            if is_out_of_memory(error):
                raise DeviceError(
                    f"The detector ran out of GPU memory. Use fewer workers. {error}"
                ) from error
            raise ImageError(f"the detector failed: {error!r}") from error

    def __call__(self, files: Sequence[tuple[str, bytes]]) -> list[ImageFeatures]:
        return self.extract([decode_image(content) for _, content in files])


@dataclass(frozen=True)
class DescriptorSampler:
    """Draws the descriptors that a vocabulary is fitted on."""

    spec: FeatureSpec
    seed: int

    def prepare(self) -> None:
        # A failure to compile is the job's fault, not an image's.
        sample_descriptors(self.spec, np.zeros((8, 64, 3), np.uint8), keyed_rng(self.seed))

    def __call__(self, files: Sequence[tuple[str, bytes]]) -> list[np.ndarray]:
        return [
            sample_descriptors(self.spec, decode_image(content), keyed_rng(self.seed, "descriptors", name))
            for name, content in files
        ]
