"""Whether the box's position and size fit the horizon, estimated from the geometry and the other boxes."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from ctxdask.context.horizon import HORIZONS, GroundPlane, fit_ground_plane, horizon_posteriors
from ctxdask.context.sampling import sides
from ctxdask.core.boxes import Boxes
from ctxdask.core.fitted import Parameter
from ctxdask.core.scene import Scene
from ctxdask.cues.base import MAX_VOTERS, Cue, Model, TrainingImage, View

_BANDS = 8
_RIDGE = 3.0
_CONSTANT = 10.0  # large, so that the ridge leaves the regression's intercept free
_STRONGER = np.tri(MAX_VOTERS, k=-1, dtype=np.float32)


def _profile(scene: Scene) -> np.ndarray:
    """The shares of ground and of sky in eight bands of the image."""
    return (
        cv2.resize(scene.layers["geometry"], (1, _BANDS), interpolation=cv2.INTER_AREA)[:, 0, ::2].ravel()
        / 255
    )


class ViewpointCue(Cue[tuple[Boxes, np.ndarray]]):
    """After Hoiem. The score is ``d / (1 + d)``, with d the density of the box's horizon given the other
    boxes.
    """

    def study(self, examples: Sequence[TrainingImage], seed: int) -> tuple[Boxes, np.ndarray]:
        found = [
            example.view.detections[example.outcome == 1] if len(example.outcome) else example.objects
            for example in examples
        ]
        scaled = [
            replace(boxes, box=boxes.box / x.view.scene.height)
            for boxes, x in zip(found, examples, strict=True)
        ]
        return Boxes.join(scaled, number_images=True), np.array([_profile(x.view.scene) for x in examples])

    def fit(self, statistics: tuple[Boxes, np.ndarray], images: np.ndarray) -> dict[str, Parameter]:
        boxes, profiles = statistics
        boxes = boxes[images[boxes.image]]
        foot, height = boxes.box[:, 3], sides(boxes.box)[:, 1]
        plane = fit_ground_plane(foot, height, boxes.label, boxes.image, self.n_labels)
        seen, image = np.unique(boxes.image, return_inverse=True)
        horizons = np.bincount(image, plane.votes(foot, height, boxes.label)[0]) / np.bincount(image) - 0.5
        design = np.column_stack([profiles[seen] - 0.3, np.full(len(seen), _CONSTANT)])
        weights = np.linalg.solve(design.T @ design + _RIDGE * np.eye(design.shape[1]), design.T @ horizons)
        spread = np.sqrt((np.sum((design @ weights - horizons) ** 2) + 0.05) / (len(seen) + 1))
        return {
            "slope": Parameter(("label",), plane.slope, "the camera's height over the object's"),
            "shift": Parameter(("label",), plane.shift, "how much lower than others the label stands"),
            "spread": Parameter(("label",), plane.spread, "the error of a box's horizon, in box heights"),
            "prior": Parameter(
                ("term",), np.r_[weights, spread], "the horizon's regression on the geometry, and its error"
            ),
        }

    def columns(self, model: Model, view: View) -> np.ndarray:
        boxes = view.detections.box / view.scene.height
        plane = GroundPlane(model["slope"], model["shift"], model["spread"])
        votes, spreads = plane.votes(boxes[:, 3], sides(boxes)[:, 1], view.detections.label)
        expected = 0.5 + (_profile(view.scene) - 0.3) @ model["prior"][:-2] + _CONSTANT * model["prior"][-2]
        # Duplicates of one object must not support each other, or vote many times.
        overlap = view.overlap.iou
        novelty = 1 - (
            overlap[view.top_detections] * _STRONGER[view.top_detections, view.top_detections]
        ).max(axis=1)
        probability = 0.95 * view.probability[view.top_detections] * novelty
        posterior, density = horizon_posteriors(
            (expected, model["prior"][-1]), votes, spreads, probability, np.maximum(1 - 2 * overlap, 0)
        )
        fit = (posterior * density).sum(axis=1)
        horizon = posterior @ HORIZONS
        uncertainty = np.sqrt(np.maximum(posterior @ HORIZONS**2 - horizon**2, 0) + spreads**2)
        residual = np.arcsinh((votes - horizon) / uncertainty)
        return np.column_stack(
            [
                fit / (1 + fit),
                np.log(fit + 1e-3),
                residual,
                abs(residual),
                np.arcsinh((votes - expected) / model["prior"][-1]),
                np.log(uncertainty),
            ]
        )


CUE = ViewpointCue
