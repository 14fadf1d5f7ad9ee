"""Which other labels are detected in the image, and how their boxes overlap this one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ctxdask.core.boxes import Boxes
from ctxdask.core.fitted import Parameter
from ctxdask.core.jit import fast_kernel
from ctxdask.core.random import keyed_rng
from ctxdask.cues.base import Cue, Model, TrainingImage, View
from ctxdask.fusion.boosted import informative_rows
from ctxdask.learners.logistic import fit_logistic

MAX_CONTEXT_LABELS = 100  # only the commonest labels are features
MAX_TERMS = 64  # per label, only the features of highest variance get a weight
_RELATIONS = 4
_RIDGE = 2.0


class _Sample(NamedTuple):
    """A sample of the training detections."""

    context_labels: np.ndarray
    boxes: Boxes  # the score holds the log odds, and the flag whether the box is correct
    vectors: np.ndarray
    weight: np.ndarray


def _relations(view: View, context_labels: np.ndarray) -> np.ndarray:
    """Per box and other label, the probability of one in the image, on the box, around it and in it."""
    label = view.detections.label
    voter, context_label = np.nonzero(label[view.top_detections, None] == context_labels)
    relations = _relate(
        *view.overlap, label, view.probability, voter.copy(), context_label.copy(), len(context_labels)
    )
    return relations.reshape(len(label), _RELATIONS * len(context_labels))


@fast_kernel
def _relate(
    iou: np.ndarray, inside: np.ndarray, holds: np.ndarray, label: np.ndarray, probability: np.ndarray,
    voters: np.ndarray, context_labels: np.ndarray, count: int,
) -> np.ndarray:  # fmt: skip
    relations = np.zeros((len(iou), _RELATIONS, count), np.float32)
    for box in range(len(iou)):
        out = relations[box]
        for voter, other in zip(voters, context_labels):  # noqa: B905  (numba has no `strict`)
            if label[voter] != label[box]:
                out[0, other] = max(out[0, other], probability[voter])
                out[1, other] += probability[voter] * min(max((iou[box, voter] - 0.5) / 0.3, 0), 1)
                if iou[box, voter] < np.float32(0.6):
                    out[2, other] += probability[voter] * inside[box, voter]
                    out[3, other] += probability[voter] * holds[box, voter]
        for relation, other in np.ndindex(out.shape):
            out[relation, other] = min(
                np.sqrt(out[relation, other]) if relation < 2 else out[relation, other], 1
            )
    return relations


class LabelsCue(Cue[_Sample]):
    """A regression for each label adds x to the detector's log odds; the score is ``expit(x / 2)``."""

    def study(self, examples: Sequence[TrainingImage], seed: int) -> _Sample:
        found = Boxes.join([example.view.detections for example in examples], number_images=True)
        outcome = np.concatenate([example.outcome for example in examples])
        log_odds = np.concatenate([example.view.log_odds for example in examples])
        context_labels = np.argsort(-np.bincount(found.label, expit(log_odds), self.n_labels), kind="stable")[
            :MAX_CONTEXT_LABELS
        ]
        known = np.flatnonzero(outcome >= 0)
        sample, weight = informative_rows(log_odds[known], outcome[known] == 1, keyed_rng(seed, "labels"))
        rows = known[sample]
        chosen = np.split(
            np.isin(np.arange(len(found)), rows), np.cumsum([len(x.outcome) for x in examples])[:-1]
        )
        vectors = np.concatenate(
            [
                _relations(x.view.uncached(), context_labels)[own]
                for x, own in zip(examples, chosen, strict=True)
            ]
        )
        return _Sample(
            context_labels,
            Boxes.of(found.box, found.label, log_odds, found.image, outcome == 1)[rows],
            vectors,
            weight,
        )

    def fit(self, statistics: _Sample, images: np.ndarray) -> dict[str, Parameter]:
        weights, bias = (
            np.zeros((self.n_labels, statistics.vectors.shape[1]), np.float32),
            np.zeros(self.n_labels),
        )
        usable = images[statistics.boxes.image]
        for label in np.unique(statistics.boxes.label[usable]):
            rows = usable & (statistics.boxes.label == label)
            boxes, vectors = statistics.boxes[rows], statistics.vectors[rows]
            terms = np.argsort(-vectors.var(axis=0), kind="stable")[:MAX_TERMS]
            fitted = fit_logistic(
                vectors[:, terms],
                0 * boxes.label,
                1,
                boxes.score,
                boxes.flag,
                statistics.weight[rows],
                _RIDGE,
            )
            weights[label, terms], bias[label] = fitted[0], fitted[1][0]
        return {
            "companions": Parameter(
                ("companion",), statistics.context_labels, "the labels whose presence counts"
            ),
            "weights": Parameter(
                ("label", "relation", "companion"), weights.reshape(self.n_labels, _RELATIONS, -1),
                "the log odds added by a companion in the image, on the box, around it and in it",
            ),
            "bias": Parameter(("label",), bias, "the log odds added with no companion"),
        }  # fmt: skip

    def columns(self, model: Model, view: View) -> np.ndarray:
        label, weights = view.detections.label, model["weights"].reshape(self.n_labels, -1)
        added = (
            np.einsum("nd,nd->n", _relations(view, model["companions"]), weights[label])
            + model["bias"][label]
        )
        return expit(added / 2)[:, None]


CUE = LabelsCue
