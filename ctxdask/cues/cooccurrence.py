"""Each detection votes for the others, by where such objects usually lie relative to it."""

from collections.abc import Sequence

import numpy as np

from ctxdask.context.cooccurrence import Cooccurrence
from ctxdask.context.sampling import centres
from ctxdask.core.fitted import Parameter
from ctxdask.core.random import keyed_rng
from ctxdask.cues.base import MAX_VOTERS, Cue, Lesson, Model, View
from ctxdask.rescoring.settings import RescoreSettings

MAX_OFFSETS = 2_000_000  # pairs of objects; more are thinned at random
Pairs = list[tuple[np.ndarray, np.ndarray, np.ndarray]]


class CooccurrenceCue(Cue):
    """The score is the mean vote of the other detections, weighted by their scores or not."""

    def __init__(self, settings: RescoreSettings, n_labels: int) -> None:
        super().__init__(settings, n_labels)
        self.scores = 2 if settings.votes == "both" else 1

    def study(self, lessons: Sequence[Lesson], seed: int) -> Pairs:
        studied, by_image = [], [lesson.objects[:MAX_VOTERS] for lesson in lessons]
        share = MAX_OFFSETS / max(sum(len(objects) * (len(objects) - 1) for objects in by_image), 1)
        for lesson, objects in zip(lessons, by_image, strict=True):
            places = centres(objects.box) / lesson.view.size
            pairs = np.argwhere(~np.eye(len(objects), dtype=bool))
            if share < 1:
                pairs = pairs[keyed_rng(seed, "pairs", lesson.view.scene.name).random(len(pairs)) < share]
            studied.append((places[pairs[:, 1]] - places[pairs[:, 0]], objects.label[pairs], objects.label))
        return studied

    def fit(self, studied: Pairs, images: np.ndarray) -> dict[str, Parameter]:
        none = np.zeros((0, 2)), np.zeros((0, 2), int), np.zeros(0, int)
        offsets, labels, objects = map(
            np.concatenate, zip(none, *(studied[i] for i in np.flatnonzero(images)), strict=True)
        )
        fitted = Cooccurrence(self.settings.vote_dimensions).fit(offsets, labels, np.bincount(objects))
        return {
            "pairs": Parameter(("pair", "role"), fitted.pairs_, "the voting label and the label voted for"),
            "density": Parameter(
                ("pair", "dy", "dx"),
                fitted.density_,
                "the vote at offsets from -1 to 1 image heights and widths",
            ),
        }

    def columns(self, model: Model, view: View) -> np.ndarray:
        fitted = Cooccurrence(self.settings.vote_dimensions)
        fitted.pairs_, fitted.density_ = model["pairs"], model["density"]
        votes = fitted.votes(
            centres(view.detections.box) / view.size, view.detections.label, view.voters.stop
        )
        others = 1 - np.eye(*votes.shape, dtype=np.float32)
        # The paper weighs by the score. A probability does not depend on the scale of the detector's scores.
        strength = view.belief if self.settings.fusion == "auto" else view.unit_score
        weights = {"weighted": strength[view.voters], "unweighted": np.ones(votes.shape[1])}
        chosen = np.column_stack([w for name, w in weights.items() if self.settings.votes in (name, "both")])
        return np.minimum(votes @ chosen / np.maximum(others @ chosen, 1e-9), 1)


CUE = CooccurrenceCue
