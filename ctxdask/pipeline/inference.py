"""A fitted model on one image, in memory, by the code that the workers run."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.errors import CtxdaskError, InputError
from ctxdask.core.messages import did_you_mean
from ctxdask.core.paths import PathLike, locate
from ctxdask.core.scene import Scene
from ctxdask.core.threads import one_thread
from ctxdask.detectors.loader import Detections, as_detections
from ctxdask.formats.box_scale import check_box_scale
from ctxdask.fs import Location
from ctxdask.localize.model import Searcher
from ctxdask.maps.layers import MAPS
from ctxdask.pipeline.extract.extractor import Extractor
from ctxdask.pipeline.models import finished_models, open_model_store
from ctxdask.rescoring.every_box import rescore_every_box
from ctxdask.rescoring.model import Rescorer
from ctxdask.store.root import stale_error


class Model:
    """Images are upright uint8 (H, W, 3) RGB arrays. Boxes are x0, y0, x1, y1 in pixels."""

    def __init__(self, location: PathLike, stale: bool = False) -> None:
        store = open_model_store(Location(locate(location)))
        stored = finished_models(store, stale)
        self._stale = store.committed(stale=True).keys() - store.committed(stale).keys()
        fitted = {name: model.load() for name, model in stored.items()}
        self._rescorer = Rescorer(fitted["rescore"]) if "rescore" in fitted else None
        self._searcher = Searcher(fitted["search"]) if "search" in fitted else None
        self._about = {job: model.about for job, model in sorted(stored.items()) if "labels" in model.about}
        self._extractors = {
            job: Extractor(
                tuple(layer for layer in about["layers"] if layer in MAPS),
                tuple(fitted[name] for name in about["vocabularies"]),
            )
            for job, about in self._about.items()
        }

    @property
    def labels(self) -> list[str]:
        return list(next(iter(self._about.values()))["labels"])

    @property
    def thresholds(self) -> dict[str, float]:
        """For each label, the rescored score with the best F1 out of fold."""
        return dict(zip(self.labels, self.rescorer.thresholds.tolist(), strict=True))

    @property
    def rescores(self) -> bool:
        """Whether it was fitted with [rescore] and detections."""
        return self._rescorer is not None and self._about["rescore"]["has_detections"]

    @property
    def has_prior(self) -> bool:
        return self._rescorer is not None and self._rescorer.has_prior

    @property
    def rescorer(self) -> Rescorer:
        if self._rescorer is None:
            raise self._lacking("rescore")
        return self._rescorer

    def _lacking(self, job: str) -> CtxdaskError:
        if job in self._stale:
            return stale_error(f"This model's [{job}]")
        return InputError(f"This model was fitted without [{job}].")

    @one_thread()
    def scene(self, rgb: Any, job: str = "rescore") -> Scene:
        """The layers that one of the two jobs reads."""
        pixels = np.asarray(rgb)
        if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
            raise InputError(f"An image is a uint8 (H, W, 3) RGB array, not {pixels.dtype} {pixels.shape}.")
        (seen,) = self._extractors[job].extract([np.ascontiguousarray(pixels)])
        return Scene("", seen.width, seen.height, seen.layers)

    def rescore(self, rgb: Any, boxes: Any, scores: Any, labels: Sequence[str] | str) -> np.ndarray:
        """A new score for each box, in the given order. A label that the model lacks keeps its order."""
        return self.explain(rgb, boxes, scores, labels)["score"]

    @one_thread()
    def explain(
        self, rgb: Any, boxes: Any, scores: Any, labels: Sequence[str] | str
    ) -> dict[str, np.ndarray]:
        """`rescore`'s result as "score", with the part that the detector and each cue played."""
        rescorer, given = self.rescorer, as_detections(boxes, scores, labels)
        if not self.rescores:
            raise InputError("This model was fitted without detections, so it has only priors.")
        numbers = {name: number for number, name in enumerate(self.labels)}
        if given.labels and all(name.isdecimal() and name not in numbers for name in given.labels):
            raise InputError(f"Give labels by name, not by id. The model has {', '.join(self.labels[:10])}.")
        table = Boxes.of(
            given.boxes, [numbers.get(name, len(numbers)) for name in given.labels], given.scores
        )
        scene = self.scene(rgb)
        check_box_scale(table.box, (scene.width, scene.height), "boxes")
        rescorer.check_scores(table.score)
        score, parts = rescore_every_box(rescorer, scene, table)
        return {"score": score, **dict(zip(rescorer.parts, parts.T, strict=True))}

    @one_thread()
    def search(self, rgb: Any, per_image: int = 3) -> Detections:
        """The image's best `per_image` boxes of each label, best first."""
        if self._searcher is None:
            raise self._lacking("search")
        found = self._searcher.search([self.scene(rgb, "search")], per_image=per_image)[0]
        found = found[found.ranking()]
        return Detections(found.box, found.score, [self._about["search"]["labels"][n] for n in found.label])

    @one_thread()
    def prior(self, rgb: Any, label: str, height: float | None = None) -> np.ndarray:
        """Where `label` fits, from 0 to 1: (6, h, w) at six scales, or (h, w) for a height in pixels."""
        rescorer = self.rescorer
        if label not in self.labels:
            raise InputError(f"The model has no label {label!r}; {did_you_mean(str(label), self.labels)}")
        return rescorer.prior(self.scene(rgb), self.labels.index(label), height)


def load_model(path: PathLike, *, stale: bool = False) -> Model:
    """Open a model.zarr, or the output that holds one. Nothing is unpickled or imported from it."""
    return Model(path, stale)
