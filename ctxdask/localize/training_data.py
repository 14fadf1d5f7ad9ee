"""The training images, with one label's boxes on each image's grid of cells."""

from dataclasses import dataclass

import numpy as np

from ctxdask.core.boxes import Boxes, Flag
from ctxdask.core.random import hash_order
from ctxdask.core.scene import Example, Scene, TrainingSet
from ctxdask.learners.linear import FOLDS
from ctxdask.localize.cell_features import CellFeatures, shape_of
from ctxdask.localize.grid import coverage, in_cells
from ctxdask.localize.maxbox.constraints import NO_BOXES
from ctxdask.metrics.folds import deal, example_units
from ctxdask.metrics.matching import objects
from ctxdask.metrics.settings import EvaluateSettings


@dataclass(frozen=True)
class LabelledGrid:
    """One image, with one label's boxes in fractional cells."""

    position: int  # among `all_examples`
    fold: int  # the same for every label
    scene: Scene
    shape: tuple[int, int]
    complete: bool  # False: the image may hold unlabelled objects
    counted: np.ndarray
    ignored: np.ndarray  # neither right nor wrong
    rejected: np.ndarray  # known to be wrong
    other_labels: np.ndarray  # other labels' objects, where the image is not complete

    def inside(self) -> np.ndarray:
        """The (h, w) share of each cell that a counted box covers."""
        return coverage(self.counted, self.shape).max(axis=0, initial=0)


def all_examples(training: TrainingSet) -> list[Example]:
    """The labelled images, then the sample of the collection as partly labelled images with no boxes."""
    names, nothing = {example.scene.name for example in training.examples}, Boxes.of()
    others = [scene for scene in training.unlabelled if scene.name not in names]
    return [*training.examples, *(Example(scene, nothing, nothing, complete=False) for scene in others)]


def labelled_grids(
    training: TrainingSet, label: int | None, eval_settings: EvaluateSettings, features: CellFeatures
) -> list[LabelledGrid]:
    """Every image, in a seeded random order. With `label` None, all labels count as one."""
    examples, images = all_examples(training), []
    order = hash_order((example.scene.name for example in examples), training.seed, "search")
    by_label = sorted(order, key=lambda position: examples[position].truth.label[:1].tolist())
    folds = deal(example_units(examples).first, by_label, FOLDS).tolist()
    for position in order:
        example = examples[position]
        scene, truth, shape = example.scene, example.truth, shape_of(example.scene, features)
        boxes = [NO_BOXES] * 3
        if label is None or label in truth.label:
            truth = truth if label is None else truth[truth.label == label]
            real = objects(truth, eval_settings)
            counts = real.flag == Flag.COUNTED
            kinds = real.box[counts], real.box[~counts], truth.box[truth.flag == Flag.REJECTED]
            boxes = [_on_grid(kind, scene, shape) for kind in kinds]
        boxes.append(NO_BOXES)
        if label is not None and not example.complete and len(truth := example.truth):
            boxes[3] = _on_grid(
                truth.box[(truth.label != label) & (truth.flag == Flag.COUNTED)], scene, shape
            )
        images.append(LabelledGrid(position, folds[position], scene, shape, example.complete, *boxes))
    return images


def _on_grid(boxes: np.ndarray, scene: Scene, shape: tuple[int, int]) -> np.ndarray:
    cells = in_cells(boxes, scene, shape)
    return cells[(cells[:, 2:] > cells[:, :2]).all(axis=1)]


def split_by_presence(images: list[LabelledGrid]) -> tuple[list[LabelledGrid], list[LabelledGrid]]:
    """The images with counted boxes, and those with no known object of the label (rejections first)."""
    others = [image for image in images if not len(image.counted) and not len(image.ignored)]
    others.sort(key=lambda image: not len(image.rejected))
    return [image for image in images if len(image.counted)], others
