"""A fitted rescoring model, applied to one image at a time."""

from dataclasses import replace

import numpy as np

from ctxdask.context.prior import SCALES, scale_shares
from ctxdask.core.boxes import Boxes
from ctxdask.core.errors import InputError, StoreError
from ctxdask.core.fitted import Fitted, strip_prefix
from ctxdask.core.scene import Scene
from ctxdask.cues.base import View
from ctxdask.cues.registry import cue_type, layers_of
from ctxdask.cues.search import Opinion, SearchCue
from ctxdask.fewshot.network import NETWORK
from ctxdask.fusion.calibration import check_scale, detector_log_odds, unit_scores
from ctxdask.fusion.inputs import FusionInput
from ctxdask.fusion.registry import FUSIONS, detector_contribution, final_scores
from ctxdask.rescoring.selection import recalibrated_terms
from ctxdask.rescoring.settings import RescoreSettings
from ctxdask.rescoring.training import VERSION


class Rescorer:
    """Scores boxes, and gives context priors. Labels are positions in `labels`."""

    def __init__(self, fitted: Fitted) -> None:
        if fitted.info["version"] > VERSION:
            raise StoreError(
                "the rescoring model was fitted by a newer release of ctxdask: upgrade to use it"
            )
        if fitted.info.get("cue_network", NETWORK) != NETWORK:
            raise StoreError(
                "the rescoring model was fitted with another release's box network: fit it again"
            )
        self._fitted = fitted
        self.settings = RescoreSettings(**fitted.info["settings"])
        self.labels: tuple[str, ...] = tuple(fitted.info["labels"])
        self.layers = tuple(fitted.info.get("layers", layers_of(self.settings.cue_names)))
        self.parts = ("detector", *self.settings.cue_names)
        self.calibrated: bool = fitted.info["calibrated"] and self.settings.fusion == "auto"
        self.can_rescore = "trusted" in fitted.parameters
        self.thresholds = fitted["thresholds"] if self.can_rescore else np.full(len(self.labels), np.nan)
        self._calibration, self._fusion = strip_prefix(fitted, "detector"), strip_prefix(fitted, "fusion")
        self.can_refine = "refinement" in fitted.info
        options = self.settings.cue_options, len(self.labels)
        cues = {name: (cue_type(name)(*options), strip_prefix(fitted, name)) for name in self.parts[1:]}
        self._cues = {name: each for name, each in cues.items() if name not in fitted.info.get("dropped", ())}
        self._search = SearchCue(*options), strip_prefix(fitted, "search")
        priors = {name: (cue.prior, model) for name, (cue, model) in cues.items() if hasattr(cue, "prior")}
        self._priors, self.prior_layers, self.has_prior = (
            list(priors.values()),
            layers_of(priors),
            bool(priors),
        )

    def check_scores(self, scores: np.ndarray) -> None:
        """Raise InputError if the scores, of one image or of many, are not on the training scores' scale."""
        if self.can_rescore and len(scores):
            check_scale(self._calibration, np.asarray(scores, np.float64))

    def view(self, scene: Scene, ranked: Boxes) -> View:
        """What the cues are given, for detections that are sorted best first."""
        return View(scene, ranked, *self._detector_scores(ranked))

    def opinion(self, view: View) -> Opinion:
        """What the search makes of the image."""
        cue, model = self._search
        return cue.opinion(model, view)

    def rescore(
        self, scene: Scene, detections: Boxes, opinion: Opinion | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The float64 (n,) scores of one image's detections, and their float32 (n, len(parts)) contributions.

        A row of contributions sums to the score's log odds, up to 20; with the product fusion, to its
        logarithm. A dropped cue's is 0. The search's `opinion` of the detections is used if it is given.
        """
        scores, parts = np.empty(len(detections)), np.zeros((len(detections), len(self.parts)), np.float32)
        if not len(detections):
            return scores, parts
        order = detections.ranking()
        view = self.view(scene, detections[order])
        columns = tuple(
            opinion.columns[: len(order)] if opinion and name == "search" else cue.columns(model, view)
            for name, (cue, model) in self._cues.items()
        )
        inputs = FusionInput(
            view.detections.label,
            view.log_odds,
            view.unit_score,
            tuple(each.astype(np.float32) for each in columns),
            tuple(cue.scores for cue, _ in self._cues.values()),
            len(self.labels),
        )
        fusion = self.settings.fusion
        terms = FUSIONS[fusion].contributions(self._fusion, inputs)
        terms = recalibrated_terms(self._fitted["recalibration"], terms)
        kept = self._fitted["trusted"][inputs.label] == 0
        terms[kept] = 0
        terms[kept, 0] = detector_contribution(fusion, view.log_odds, view.unit_score)[kept]
        scores[order] = final_scores(fusion, terms.sum(axis=1))
        parts[order[:, None], [0, *map(self.parts.index, self._cues)]] = terms
        return scores, parts

    def without_image(self, detections: Boxes) -> np.ndarray:
        """Scores on the model's scale for an image that cannot be read, from the detector's scores alone."""
        if not len(detections):
            return np.zeros(0)
        alone = detector_contribution(self.settings.fusion, *self._detector_scores(detections))
        return final_scores(self.settings.fusion, alone + self._fitted["blind_shift"][detections.label])

    def prior_heights(self, label: int, scene: Scene | None = None) -> np.ndarray:
        """The object heights of the six scales, largest first: in image diagonals, or in a scene's pixels."""
        return SCALES * self._fitted["heights"][label] * (np.hypot(scene.width, scene.height) if scene else 1)

    def prior(self, scene: Scene, label: int, height: float | None = None) -> np.ndarray:
        """How well an object centred on each cell fits, from 0 to 1: the mean of the map cues' scores.

        The result is (6, h, w) at `prior_heights`, or (h, w), interpolated for a `height` in pixels.
        """
        if not self.has_prior:
            raise InputError("a context prior needs one of the cues geometry, texture and saliency")
        heights = self.prior_heights(label, scene)
        if height is None:
            return np.array([self._prior_at(scene, label, each) for each in heights])
        shares = scale_shares(height / heights[0] * SCALES[0]).astype(np.float32)
        return np.sum([shares[s] * self._prior_at(scene, label, heights[s]) for s in shares.nonzero()[0]], 0)

    def _prior_at(self, scene: Scene, label: int, height: float) -> np.ndarray:
        return np.array(
            [prior(model, scene, label, height) for prior, model in self._priors], np.float32
        ).mean(0)

    def _detector_scores(self, detections: Boxes) -> tuple[np.ndarray, np.ndarray]:
        if not self.can_rescore:
            raise InputError("this model holds only context priors: its training images had no detections")
        score, calibration = detections.score, self._calibration
        return detector_log_odds(calibration, score, detections.label), unit_scores(calibration, score)


def rescore_every_box(
    rescorer: Rescorer, scene: Scene | None, boxes: Boxes, opinion: Opinion | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Scores and contributions for every box, even if the image failed (`scene` is None) or the label is new.

    Such boxes keep the detector's order, with contributions of 0. A label numbered past the model's gets the
    mean of the calibrated scores that the known labels would give.
    """
    count = len(rescorer.labels)
    known = boxes.label < count
    scores, parts = np.zeros(len(boxes)), np.zeros((len(boxes), len(rescorer.parts)), np.float32)
    if scene is None:
        scores[known] = rescorer.without_image(boxes[known])
    else:
        scores[known], parts[known] = rescorer.rescore(scene, boxes[known], opinion)
    if not known.all():
        copies = boxes[np.repeat(np.flatnonzero(~known), count)]
        as_each_label = replace(copies, label=np.arange(len(copies), dtype=np.int32) % count)
        scores[~known] = rescorer.without_image(as_each_label).reshape(-1, count).mean(axis=1)
    return scores, parts
