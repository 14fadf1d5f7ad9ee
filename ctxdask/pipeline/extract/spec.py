"""Which groups the pass over pixels makes, and what each depends on."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ctxdask.core.scene import SIGNATURE
from ctxdask.detectors.loader import Detector
from ctxdask.features import FeatureEncoder, registry
from ctxdask.fewshot.cells import CELL_LAYER
from ctxdask.fewshot.summary import SUMMARY_BYTES, SUMMARY_LAYER
from ctxdask.maps import layers as maps
from ctxdask.maps.duplicates import SIGNATURE_SHAPE
from ctxdask.pipeline.block import ImageBlock
from ctxdask.pipeline.extract.extractor import Extractor
from ctxdask.pipeline.models import StoredModel
from ctxdask.store.group import fingerprint
from ctxdask.store.ragged import LayerFormat

_DECODING_VERSION = 1


def _features_identity(vocabulary: StoredModel) -> str:
    """Networks with the same weights give the same features, whatever they are called."""
    fitted = vocabulary.load()
    if "weights" not in fitted.info:
        return vocabulary.identity
    return fingerprint(fitted.info["weights"], fitted.info["cells"], fitted["mean"], fitted["axes"])


@dataclass(frozen=True)
class ExtractionSpec:
    versions: Mapping[str, str]  # a fingerprint for each group
    formats: Mapping[str, LayerFormat]  # for the groups that are layers
    vocabularies: Mapping[str, StoredModel]  # for the layers that are feature grids
    detector: Detector | None
    detector_revision: int  # how often its output has changed while its source has not
    network: str | None = None  # where the weights are, if not where a vocabulary says

    @classmethod
    def of(
        cls,
        layers: Sequence[str],
        vocabularies: Sequence[StoredModel],
        detector: Detector | None,
        revision: int = 0,
        network: str | None = None,
    ) -> "ExtractionSpec":
        sources: dict[str, object] = {"decoded": None, SIGNATURE: maps.VERSION}
        formats = {
            SIGNATURE: LayerFormat(
                False, "uint8", 1, "Smoothed lightness, to find near-duplicates", SIGNATURE_SHAPE[:2]
            )
        }
        makers = {}
        for layer in (layer for layer in layers if layer in maps.MAPS):
            formats[layer] = LayerFormat(True, "uint8", maps.MAP_CHANNELS[layer], maps.MAP_MEANINGS[layer])
            sources[layer] = maps.VERSION
        for vocabulary in vocabularies:
            encoder = FeatureEncoder(vocabulary.load())
            for layer, channels in encoder.channels.items():
                dtype, _, meaning, _ = encoder.backbone.layers[layer]
                formats[layer] = LayerFormat(False, np.dtype(dtype).name, channels, meaning)
                sources[layer], makers[layer] = (registry.VERSION, _features_identity(vocabulary)), vocabulary
        if SUMMARY_LAYER in layers:
            meaning = "The mean cells of the image's regions and its class token, packed"
            formats[SUMMARY_LAYER] = LayerFormat(False, "uint8", SUMMARY_BYTES, meaning, (1, 1))
            sources[SUMMARY_LAYER] = sources[CELL_LAYER]
        if detector:
            sources["detections"] = (
                detector.name,
                detector.source_digest() + (f" {revision}" if revision else ""),
            )
        versions = {group: fingerprint(_DECODING_VERSION, group, source) for group, source in sources.items()}
        return cls(versions, formats, makers, detector, revision, network)

    def key(self, group: str, block: ImageBlock) -> str:
        """It leaves out which images are live, so that removing one decodes no other."""
        return fingerprint(self.versions[group], block.identity)

    def extractor(self, groups: Collection[str]) -> Extractor:
        vocabularies = dict.fromkeys(model for layer, model in self.vocabularies.items() if layer in groups)
        return Extractor(
            tuple(layer for layer in groups if layer in maps.MAPS),
            tuple(vocabulary.load() for vocabulary in vocabularies),
            self.detector if "detections" in groups else None,
            SIGNATURE in groups,
            self.network,
        )
