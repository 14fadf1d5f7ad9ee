"""Rare labels borrow from the others: with words alone, where cows are says much about where sheep are."""

from dataclasses import replace

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.scene import TrainingSet
from ctxdask.localize.blur import blurred
from ctxdask.localize.channels import scale_of
from ctxdask.localize.evidence import Evidence
from ctxdask.localize.scoring import Plan
from ctxdask.localize.views import label_views, split_views

MOST_DONORS = 32
_IMAGES = 120


def gather_donors(training: TrainingSet, anything: Evidence | None, *labels: Evidence | None) -> np.ndarray:
    """(folds, donors, features): the weights for "inside" of all labels as one, and of the commonest."""
    counts = np.bincount(Boxes.join([each.truth for each in training.examples]).label, minlength=len(labels))
    commonest = np.argsort(-counts[: len(labels)], kind="stable")[:MOST_DONORS]
    donors = [anything, *(labels[label] for label in commonest)]
    weights = [donor.cell[:, 0, :-1] for donor in donors if donor is not None]
    return np.stack(weights, axis=1) if weights else np.empty(0)


def mix(
    plan: Plan, label: int | None, training: TrainingSet, own: Evidence | None, donors: np.ndarray
) -> Evidence | None:
    """`own`, with "inside" replaced by the blend of maps that best outlines the label on held-out images.

    The blend is standardised over those images, so that one network can read every label's.
    """
    if own is None:
        return None
    description = plan.description
    views = split_views(label_views(training, label, plan.rule, description))[0][:_IMAGES]
    weights = np.concatenate([own.cell[:, :1, :-1], donors], axis=1)
    maps, targets = [], []
    for view in views:
        sigma = 0.1 * scale_of(own.extent, view.shape)
        smooth = blurred(description.weigh(view.scene, weights[view.fold]), sigma)
        maps.append(smooth[:, ::2, ::2].reshape(len(smooth), -1).astype(np.float64))
        targets.append(view.inside()[::2, ::2].ravel())
    centred = np.hstack([each - each.mean(axis=1, keepdims=True) for each in maps])
    gram = centred @ centred.T / centred.shape[1]
    # Donors are trusted less than the label's own map, and a lone image cannot vouch for them at all.
    penalty = np.diagonal(gram) * np.r_[0.02, np.full(donors.shape[1], 0.2 + 5 / len(views))] + 1e-9
    blend = np.linalg.solve(gram + np.diag(penalty), centred @ np.concatenate(targets) / centred.shape[1])
    blend[0] = max(blend[0], 0.01)
    blend /= 1.25 * max((blend @ centred).std(), 1e-3 * np.abs(blend).sum())
    cell = own.cell.copy()
    cell[:, 0, :-1], cell[:, 0, -1] = blend @ weights, -(blend @ np.hstack(maps)).mean()
    return replace(own, cell=cell)
