"""Transfer between labels for SIFT words: a label's cell classifier is blended with those of other labels.

It helps rare labels most. Words that mark cows, for example, also help to find sheep.
"""

from dataclasses import replace

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.scene import TrainingSet
from ctxdask.localize.scorers.cell_classifiers import CellClassifiers
from ctxdask.localize.scorers.channels import scale_of
from ctxdask.localize.scorers.filters import normalized_blur
from ctxdask.localize.scoring import TrainingConfig
from ctxdask.localize.training_data import labelled_grids, split_by_presence

MOST_SOURCES = 32
_IMAGES = 120


def source_weights(
    training: TrainingSet, objectness: CellClassifiers | None, *labels: CellClassifiers | None
) -> np.ndarray:
    """The (folds, sources, features) "inside" weights of objectness and of the commonest labels."""
    counts = np.bincount(Boxes.join([each.truth for each in training.examples]).label, minlength=len(labels))
    commonest = np.argsort(-counts[: len(labels)], kind="stable")[:MOST_SOURCES]
    sources = [objectness, *(labels[label] for label in commonest)]
    weights = [source.cell[:, 0, :-1] for source in sources if source is not None]
    return np.stack(weights, axis=1) if weights else np.empty(0)


def blend_with_sources(
    config: TrainingConfig,
    label: int | None,
    training: TrainingSet,
    own: CellClassifiers | None,
    sources: np.ndarray,
) -> CellClassifiers | None:
    """`own`, with its "inside" classifier replaced by a ridge regression on its own and the sources' maps.

    The regression is fitted on out-of-fold maps. Its output is standardised, so that one network suits every
    label.
    """
    if own is None:
        return None
    features = config.features
    images = split_by_presence(labelled_grids(training, label, config.eval_settings, features))[0][:_IMAGES]
    weights = np.concatenate([own.cell[:, :1, :-1], sources], axis=1)
    maps, targets = [], []
    for image in images:
        sigma = 0.1 * scale_of(own.extent, image.shape)
        smooth = normalized_blur(features.project(image.scene, weights[image.fold]), sigma)
        maps.append(smooth[:, ::2, ::2].reshape(len(smooth), -1).astype(np.float64))
        targets.append(image.inside()[::2, ::2].ravel())
    centred = np.hstack([each - each.mean(axis=1, keepdims=True) for each in maps])
    gram = centred @ centred.T / centred.shape[1]
    # The sources are penalised more than the label's own map, and more still when there are few images.
    penalty = np.diagonal(gram) * np.r_[0.02, np.full(sources.shape[1], 0.2 + 5 / len(images))] + 1e-9
    blend = np.linalg.solve(gram + np.diag(penalty), centred @ np.concatenate(targets) / centred.shape[1])
    blend[0] = max(blend[0], 0.01)
    blend /= 1.25 * max((blend @ centred).std(), 1e-3 * np.abs(blend).sum())
    cell = own.cell.copy()
    cell[:, 0, :-1], cell[:, 0, -1] = blend @ weights, -(blend @ np.hstack(maps)).mean()
    return replace(own, cell=cell)
