"""Whether the other detections lie where such objects usually do, relative to this box."""

from collections.abc import Sequence

import numpy as np

from ctxdask.context.cooccurrence import Cooccurrence
from ctxdask.context.sampling import centres
from ctxdask.core.fitted import Parameter
from ctxdask.core.random import keyed_rng
from ctxdask.cues.base import MAX_VOTERS, Cue, Model, TrainingImage, View
from ctxdask.cues.registry import CueOptions

MAX_OFFSETS = 2_000_000  # pairs of objects; more are subsampled
Pairs = list[tuple[np.ndarray, np.ndarray, np.ndarray]]


class CooccurrenceCue(Cue[Pairs]):
    """The score is the mean vote of the other detections, weighted by their scores or not."""

    def __init__(self, options: CueOptions, n_labels: int) -> None:
        super().__init__(options, n_labels)
        self.scores = 2 if options.votes == "both" else 1

    def study(self, examples: Sequence[TrainingImage], seed: int) -> Pairs:
        statistics, by_image = [], [example.objects[:MAX_VOTERS] for example in examples]
        share = MAX_OFFSETS / max(sum(len(objects) * (len(objects) - 1) for objects in by_image), 1)
        for example, objects in zip(examples, by_image, strict=True):
            places = centres(objects.box) / example.view.size
            pairs = np.argwhere(~np.eye(len(objects), dtype=bool))
            if share < 1:
                pairs = pairs[keyed_rng(seed, "pairs", example.view.scene.name).random(len(pairs)) < share]
            statistics.append(
                (places[pairs[:, 1]] - places[pairs[:, 0]], objects.label[pairs], objects.label)
            )
        return statistics

    def fit(self, statistics: Pairs, images: np.ndarray) -> dict[str, Parameter]:
        none = np.zeros((0, 2)), np.zeros((0, 2), int), np.zeros(0, int)
        offsets, labels, objects = map(
            np.concatenate, zip(none, *(statistics[i] for i in np.flatnonzero(images)), strict=True)
        )
        fitted = Cooccurrence(self.options.vote_dimensions).fit(offsets, labels, np.bincount(objects))
        return {
            "pairs": Parameter(("pair", "role"), fitted.pairs_, "the voting label and the label voted for"),
            "density": Parameter(
                ("pair", "dy", "dx"),
                fitted.density_,
                "the vote at offsets from -1 to 1 image heights and widths",
            ),
        }

    def columns(self, model: Model, view: View) -> np.ndarray:
        fitted = Cooccurrence(self.options.vote_dimensions)
        fitted.pairs_, fitted.density_ = model["pairs"], model["density"]
        votes = fitted.votes(
            centres(view.detections.box) / view.size, view.detections.label, view.top_detections.stop
        )
        others = 1 - np.eye(*votes.shape, dtype=np.float32)
        # The paper weighs by the score. A probability does not depend on the scale of the detector's scores.
        strength = view.probability if self.options.calibrated_votes else view.unit_score
        weights = {"weighted": strength[view.top_detections], "unweighted": np.ones(votes.shape[1])}
        chosen = np.column_stack([w for name, w in weights.items() if self.options.votes in (name, "both")])
        return np.minimum(votes @ chosen / np.maximum(others @ chosen, 1e-9), 1)


CUE = CooccurrenceCue
