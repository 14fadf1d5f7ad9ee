"""Learning the cues' weights, and turning scores into probabilities, from proposals scored out of fold."""

from typing import NamedTuple

import numpy as np

from ctxdask.fewshot.linear import fit_logistic, sigmoid
from ctxdask.fewshot.proposals import MAX_IOU, suppress
from ctxdask.fewshot.score import IMAGE, LOCAL, LabelModel, image_part
from ctxdask.fewshot.trials import Judged

_MEAN_LOWERING = 0.025
_LOGITS = 8.0  # in a unit of score
_PRECISIONS = np.array(
    [0.5, 0.5, 8, 8, 8, 8, 2, 2, 2, 0.5, 0.5, 0.5]
)  # of each cue's weight about its default


class HeldOut(NamedTuple):
    """Proposals on completely labelled images, with cues from models that never saw those images."""

    judged: Judged
    box_cues: np.ndarray
    image_cues: np.ndarray  # this and the rest are per image
    fold: np.ndarray
    sample_weight: np.ndarray

    def cues(self, theta: int) -> np.ndarray:
        """All of `CUES`, with the ring of the `theta`th reach."""
        return np.column_stack(
            [self.box_cues, self.judged.rings[:, theta], self.image_cues[self.judged.trial]]
        )

    def sums(self, model: LabelModel, theta: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each proposal's sum of box and ring; each image's highest such sum, and the sum of its own cues."""
        local = self.cues(theta)[:, LOCAL] @ model.weights[LOCAL]
        best = np.full(len(self.fold), local.min(initial=0))
        np.maximum.at(best, self.judged.trial, local)
        return local, best, self.image_cues @ model.weights[IMAGE]

    def reported(self, scores: np.ndarray, min_iou: float) -> tuple[np.ndarray, np.ndarray]:
        """The rows that a search with these scores would return and the truth can judge, and their IoUs.

        A second find of an object has an IoU of 0.
        """
        judged, rows, ious = self.judged, [], []
        for trial in range(len(self.fold)):
            own = np.flatnonzero(judged.trial == trial)
            own = own[np.argsort(-scores[own], kind="stable")]
            own = own[suppress(judged.box[own], MAX_IOU, len(own))]
            iou = judged.iou[own]
            hits = np.flatnonzero(iou >= min_iou)
            iou[np.delete(hits, np.unique(judged.nearest[own[hits]], axis=0, return_index=True)[1])] = 0
            rows.append(own[~np.isnan(iou)])
            ious.append(iou[~np.isnan(iou)])
        return np.concatenate(rows), np.concatenate(ious)


class Outcomes(NamedTuple):
    """A calibration, and boxes on which it can be judged."""

    line: np.ndarray  # (2,): the slope and the intercept of the log odds
    probability: np.ndarray  # from lines that never saw the box's fold
    correct: np.ndarray
    sample_weight: np.ndarray


def fit_weights(held_out: HeldOut, defaults: np.ndarray, min_iou: float) -> tuple[np.ndarray, int]:
    """A logistic regression that is pulled towards the defaults, and which of the rings fits best.

    Its target rises with IoU, so that tighter boxes come first. If the ring has no weight by default, neither
    it nor the image gets any.
    """
    used = slice(None) if defaults[-3] else slice(-3)
    weights, theta = defaults.copy(), 0
    for _ in range(2):  # which boxes are suppressed depends on the weights
        rows, iou = held_out.reported(held_out.cues(theta) @ weights, min_iou)
        wanted = np.clip((iou - min_iou) / 0.4, 0, 1)
        sample_weight, fits = held_out.sample_weight[held_out.judged.trial[rows]], []
        for ring in range(held_out.judged.rings.shape[1]):
            cues = held_out.cues(ring)[rows, used]
            line = fit_logistic(cues, wanted, sample_weight, _PRECISIONS[used], _LOGITS * defaults[used])
            logits = cues @ line[:-1] + line[-1]
            fits.append((sample_weight @ (np.logaddexp(0, logits) - wanted * logits), ring, line[:-1]))
        _, theta, weights[used] = min(fits, key=lambda fit: fit[:2])
        weights[used] /= _LOGITS
    return weights, theta


def raise_ceiling(held_out: HeldOut, model: LabelModel, theta: int, min_iou: float) -> LabelModel:
    """The model with its ceiling raised, if need be, until it barely lowers right boxes.

    Objects of a cell or two score far more as boxes than their regions in a summary suggest.
    """
    local, best, context = held_out.sums(model, theta)
    rows, iou = held_out.reported(local, min_iou)
    excess = (best + context - model.ceilings(held_out.image_cues))[
        held_out.judged.trial[rows[iou >= min_iou]]
    ]
    rise = 0.0
    while np.maximum(excess - rise, 0).sum() > _MEAN_LOWERING * len(excess):
        rise += 0.01
    return model._replace(ceiling=model.ceiling + np.array([0, rise]))


def fit_calibration(held_out: HeldOut, model: LabelModel, theta: int, min_iou: float) -> Outcomes:
    """Platt scaling of the final scores."""
    trial = held_out.judged.trial
    local, best, context = held_out.sums(model, theta)
    scores = local + image_part(best, context, model.ceilings(held_out.image_cues))[trial]
    rows, iou = held_out.reported(scores, min_iou)
    scores, correct = scores[rows, None], iou >= min_iou
    fold, sample_weight = held_out.fold[trial[rows]], held_out.sample_weight[trial[rows]]

    def line(chosen: np.ndarray) -> np.ndarray:
        fitted = fit_logistic(
            scores[chosen], correct[chosen], sample_weight[chosen], 0.1, np.array([_LOGITS])
        )
        return np.maximum(fitted, (0.1, -np.inf))

    probability = np.empty(len(rows))
    for held in np.unique(fold):
        slope, intercept = line(fold != held)
        probability[fold == held] = sigmoid(slope * scores[fold == held, 0] + intercept)
    return Outcomes(line(fold >= 0), probability, correct, sample_weight)


def calibration_error(outcomes: list[Outcomes]) -> float:
    """The mean gap between probability and share correct in ten bins, over boxes above 0.1; 1 with none.

    Each gap includes its standard error, so that a few boxes cannot pass by luck.
    """
    probability, correct, weight = (np.concatenate([each[n] for each in outcomes]) for n in (1, 2, 3))
    weight, bins = weight * (probability > 0.1), np.minimum(probability * 10, 9).astype(int)
    gaps = np.bincount(bins, weight * (probability - correct))
    variances = np.bincount(bins, weight**2 * probability * (1 - probability))
    return float(np.sqrt(gaps**2 + variances).sum() / weight.sum()) if weight.any() else 1.0
