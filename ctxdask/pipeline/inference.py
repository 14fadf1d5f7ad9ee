"""A fitted model on one image, in memory, by the code that the workers run."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ctxdask.core.boxes import Boxes
from ctxdask.core.errors import CtxdaskError, InputError
from ctxdask.core.fitted import Fitted
from ctxdask.core.messages import did_you_mean
from ctxdask.core.paths import PathLike, locate
from ctxdask.core.scene import Scene, as_rgb
from ctxdask.core.threads import one_thread
from ctxdask.detectors.loader import Detections, as_detections
from ctxdask.features import BACKBONE_OF_LAYER
from ctxdask.formats.box_scale import check_box_scale
from ctxdask.fs import Location
from ctxdask.maps.layers import MAPS
from ctxdask.pipeline.extract.extractor import Extractor
from ctxdask.pipeline.models import finished_models, open_model_store
from ctxdask.pipeline.searchers import search_scenes, searcher_of
from ctxdask.rescoring.model import Rescorer, rescore_every_box
from ctxdask.rescoring.refinement.model import CANNOT_REFINE, Refiner
from ctxdask.store.root import stale_error


def _extractor(layers: Sequence[str], vocabularies: Mapping[str, Fitted]) -> Extractor:
    backbones = {BACKBONE_OF_LAYER[layer].name for layer in layers if layer in BACKBONE_OF_LAYER}
    return Extractor(
        tuple(layer for layer in layers if layer in MAPS),
        tuple(fitted for name, fitted in vocabularies.items() if name in backbones),
    )


class Model:
    """A fitted model that works on one image at a time, with no cluster. `load_model` makes one.

    Images are upright uint8 (H, W, 3) RGB arrays. Boxes are x0, y0, x1, y1 in pixels, the far edge excluded.

    Examples
    --------
    >>> ctxdask.load_model("out").labels
    ['boat', 'car', 'person']
    """

    def __init__(self, location: PathLike, stale: bool = False) -> None:
        store = open_model_store(Location(locate(location)))
        stored = finished_models(store, stale)
        self._stale = store.committed(stale=True).keys() - store.committed(stale).keys()
        fitted = {name: model.load() for name, model in stored.items()}
        self._rescorer = Rescorer(fitted["rescore"]) if "rescore" in fitted else None
        self._searcher = searcher_of(fitted["search"]) if "search" in fitted else None
        self._about = {job: model.about for job, model in sorted(stored.items()) if "labels" in model.about}
        self._extractors = {
            job: _extractor(about["layers"], {name: fitted[name] for name in about["vocabularies"]})
            for job, about in self._about.items()
        }
        self._refiner = None
        if self._rescorer:
            self._extractors["prior"] = _extractor(self._rescorer.prior_layers, {})
            self._refiner = Refiner(fitted["rescore"], self._rescorer) if self._rescorer.can_refine else None

    @property
    def labels(self) -> list[str]:
        """The labels that the model was fitted for."""
        return list(next(iter(self._about.values()))["labels"])

    @property
    def thresholds(self) -> dict[str, float]:
        """For each label, the rescored score with the best F1 out of fold."""
        return dict(zip(self.labels, self.rescorer.thresholds.tolist(), strict=True))

    @property
    def refined_thresholds(self) -> dict[str, float]:
        """The same for the scores of `refine`."""
        return dict(zip(self.labels, self.refiner.thresholds.tolist(), strict=True))

    @property
    def refines(self) -> bool:
        """Whether it was fitted with `refine`."""
        return self._refiner is not None

    @property
    def refiner(self) -> Refiner:
        if self._refiner is None:
            raise InputError(CANNOT_REFINE) if self._rescorer else self._lacking("rescore")
        return self._refiner

    @property
    def rescores(self) -> bool:
        """Whether it was fitted with [rescore] and detections."""
        return self._rescorer is not None and self._about["rescore"]["has_detections"]

    @property
    def has_prior(self) -> bool:
        """Whether it has a cue from which `prior` can be computed."""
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
    def scene(self, rgb: ArrayLike, job: str = "rescore") -> Scene:
        """The layers that "rescore", "search" or "prior" reads."""
        (seen,) = self._extractors[job].extract([as_rgb(rgb)])
        return Scene("", seen.width, seen.height, seen.layers)

    def rescore(
        self, rgb: ArrayLike, boxes: ArrayLike, scores: ArrayLike, labels: Sequence[str] | str
    ) -> np.ndarray:
        """Score a detector's boxes again, from their context.

        Parameters
        ----------
        rgb : array_like of uint8, shape (H, W, 3)
            The image.
        boxes : array_like, shape (n, 4)
            All of the detector's boxes in the image, in pixels. They are each other's context.
        scores : array_like, shape (n,)
            The detector's scores, on the scale that they had in training.
        labels : sequence of str, or str
            The name of each box's label, or one name for all.

        Returns
        -------
        ndarray of float64, shape (n,)
            The new scores, in the given order. Boxes of a label that the model lacks keep their order.

        Examples
        --------
        >>> model, rgb = ctxdask.load_model("out"), np.asarray(Image.open("apply/images/apply-003.jpg"))
        >>> model.rescore(rgb, [[100, 120, 115, 160]], [0.6], ["person"]).shape
        (1,)
        """
        return self.explain(rgb, boxes, scores, labels)["score"]

    @one_thread()
    def explain(
        self, rgb: ArrayLike, boxes: ArrayLike, scores: ArrayLike, labels: Sequence[str] | str
    ) -> dict[str, np.ndarray]:
        """Rescore boxes, and say how much the detector and each cue contributed.

        Parameters
        ----------
        rgb : array_like of uint8, shape (H, W, 3)
            The image.
        boxes : array_like, shape (n, 4)
            All of the detector's boxes in the image, in pixels. They are each other's context.
        scores : array_like, shape (n,)
            The detector's scores, on the scale that they had in training.
        labels : sequence of str, or str
            The name of each box's label, or one name for all.

        Returns
        -------
        dict of ndarray, each of shape (n,)
            "score", and the contributions of "detector" and each cue, which sum to the score's log odds.

        Examples
        --------
        >>> model, rgb = ctxdask.load_model("out"), np.asarray(Image.open("apply/images/apply-003.jpg"))
        >>> list(model.explain(rgb, [[100, 120, 115, 160]], [0.6], "person"))[:2]
        ['score', 'detector']
        """
        scene, table, _ = self._checked(rgb, boxes, scores, labels)
        score, parts = rescore_every_box(self.rescorer, scene, table)
        return {"score": score, **dict(zip(self.rescorer.parts, parts.T, strict=True))}

    @one_thread()
    def refine(
        self, rgb: ArrayLike, boxes: ArrayLike, scores: ArrayLike, labels: Sequence[str] | str
    ) -> Detections:
        """Move a detector's boxes, add the objects that it missed, drop repeats, and score them all.

        It gives the image's rows of the table `refined`, and needs a model with deep features.

        Parameters
        ----------
        rgb, boxes, scores, labels
            As for `rescore`. There may be no boxes.

        Returns
        -------
        boxes : ndarray, shape (m, 4)
            In pixels, best first. Those of a label that the model lacks are unchanged.
        scores : ndarray, shape (m,)
        labels : list of str

        Examples
        --------
        >>> model, rgb = ctxdask.load_model("out"), np.asarray(Image.open("apply/images/apply-003.jpg"))
        >>> if model.refines:  # the demo's model has no deep features
        ...     boxes, scores, labels = model.refine(rgb, [[100, 120, 115, 160]], [0.6], ["person"])
        """
        refiner = self.refiner
        scene, table, names = self._checked(rgb, boxes, scores, labels)
        refined = refiner.refine(scene, table).boxes
        return Detections(refined.box, refined.score, [names[label] for label in refined.label])

    def _checked(
        self, rgb: ArrayLike, boxes: ArrayLike, scores: ArrayLike, labels: Sequence[str] | str
    ) -> tuple[Scene, Boxes, list[str]]:
        """The scene, the detections, and the names of their labels, which begin with the model's."""
        rescorer, given = self.rescorer, as_detections(boxes, scores, labels)
        if not self.rescores:
            raise InputError("This model was fitted without detections, so it has only priors.")
        unknown = sorted(set(given.labels) - set(self.labels))
        if given.labels and all(name.isdecimal() and name in unknown for name in given.labels):
            raise InputError(f"Give labels by name, not by id. The model has {', '.join(self.labels[:10])}.")
        numbers = {name: number for number, name in enumerate([*self.labels, *unknown])}
        table = Boxes.of(given.boxes, [numbers[name] for name in given.labels], given.scores)
        scene = self.scene(rgb)
        check_box_scale(table.box, (scene.width, scene.height), "boxes")
        rescorer.check_scores(table.score)
        return scene, table, list(numbers)

    @one_thread()
    def search(self, rgb: ArrayLike, per_image: int | None = None) -> Detections:
        """Find the image's best boxes of each label.

        Parameters
        ----------
        rgb : array_like of uint8, shape (H, W, 3)
            The image.
        per_image : int, optional
            The most boxes of one label: by default 100, or 3 for SIFT and the paper's learner.

        Returns
        -------
        boxes : ndarray, shape (n, 4)
            In pixels, best first.
        scores : ndarray, shape (n,)
        labels : list of str

        Examples
        --------
        >>> model, rgb = ctxdask.load_model("out"), np.asarray(Image.open("apply/images/apply-003.jpg"))
        >>> boxes, scores, labels = model.search(rgb, per_image=1)
        >>> boxes.shape
        (3, 4)
        """
        if self._searcher is None:
            raise self._lacking("search")
        found = search_scenes(self._searcher, [self.scene(rgb, "search")], per_image)[0]
        found = found[found.ranking()]
        return Detections(found.box, found.score, [self._about["search"]["labels"][n] for n in found.label])

    @one_thread()
    def prior(self, rgb: ArrayLike, label: str, height: float | None = None) -> np.ndarray:
        """Map how well an object would fit at each place, from its surroundings alone.

        Parameters
        ----------
        rgb : array_like of uint8, shape (H, W, 3)
            The image.
        label : str
            The object's label.
        height : float, optional
            The object's height in pixels. The default is six heights around the label's median.

        Returns
        -------
        ndarray, shape (6, h, w), or (h, w) for a given height
            From 0 to 1, with 80 cells on the longer side.

        Examples
        --------
        >>> model, rgb = ctxdask.load_model("out"), np.asarray(Image.open("apply/images/apply-003.jpg"))
        >>> model.prior(rgb, "person").shape
        (6, 60, 80)
        """
        rescorer = self.rescorer
        if label not in self.labels:
            raise InputError(f"The model has no label {label!r}; {did_you_mean(str(label), self.labels)}")
        return rescorer.prior(self.scene(rgb, "prior"), self.labels.index(label), height)


def load_model(path: PathLike, *, stale: bool = False) -> Model:
    """Open a fitted model. Nothing is unpickled or imported from it.

    Parameters
    ----------
    path : path or URL
        A model.zarr, or the output that holds one.
    stale : bool
        Whether to include a rescorer or searcher that the latest job did not make.

    Returns
    -------
    Model

    Examples
    --------
    >>> sorted(ctxdask.load_model("out/model.zarr").thresholds)
    ['boat', 'car', 'person']
    """
    return Model(path, stale)
