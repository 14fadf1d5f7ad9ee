"""The table of boxes. A box is x0, y0, x1, y1 in pixels of the upright image, the far edge excluded."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

CORNERS = ["x0", "y0", "x1", "y1"]
MOST_PER_IMAGE = 1000  # finds of one label


class Flag(IntEnum):
    """How a truth box counts."""

    COUNTED = 0
    IGNORED = 1  # VOC's difficult, COCO's ignore: neither missed nor a false positive
    CROWD = 2  # ignored, and any number of detections may lie in it
    REJECTED = 3  # a verdict of no: known not to be the label


@dataclass(frozen=True)
class Boxes:
    """A table of truth boxes or detections, of one image or of many. Build one with `Boxes.of`.

    ``len(boxes)`` counts the rows, and ``boxes[rows]`` selects some by a mask, a slice or an array of
    positions.

    Attributes
    ----------
    box : ndarray of float64, shape (n, 4)
        ``x0, y0, x1, y1`` in pixels of the upright image, with the far edges excluded.
    label : ndarray of int32, shape (n,)
        A position in a list of label names.
    score : ndarray of float64, shape (n,)
        The detector's score; 0 in truth.
    image : ndarray of int32, shape (n,)
        A position in a sorted list of image names; 0 within one image.
    flag : ndarray of uint8, shape (n,)
        How a truth box counts: 0 counted, 1 ignored, 2 a crowd, 3 rejected (known not to be the label).

    Examples
    --------
    >>> boxes = Boxes.of([[0, 0, 10, 10], [5, 5, 20, 20]], label=[0, 1], score=[0.2, 0.9])
    >>> boxes[boxes.score > 0.5].box.tolist()
    [[5.0, 5.0, 20.0, 20.0]]
    """

    box: np.ndarray
    label: np.ndarray
    score: np.ndarray
    image: np.ndarray
    flag: np.ndarray

    @classmethod
    def of(
        cls, box: ArrayLike = (), label: ArrayLike = 0, score: ArrayLike = 0, image: ArrayLike = 0,
        flag: ArrayLike = 0,
    ) -> Self:  # fmt: skip
        """Build a table from array-likes.

        Parameters
        ----------
        box : array_like of shape (n, 4)
            ``x0, y0, x1, y1`` in pixels.
        label, score, image, flag : array_like of shape (n,), or scalar
            The other columns. A scalar fills its column.

        Returns
        -------
        Boxes
        """
        corners = np.asarray(box, np.float64).reshape(-1, 4)

        def column(values: ArrayLike, dtype: type) -> np.ndarray:
            array: np.ndarray = np.asarray(values, dtype)
            return array if array.shape == (len(corners),) else np.full(len(corners), array)

        return cls(
            corners,
            column(label, np.int32),
            column(score, np.float64),
            column(image, np.int32),
            column(flag, np.uint8),
        )

    @classmethod
    def join(cls, tables: Sequence[Self], *, number_images: bool = False) -> Self:
        """All rows of `tables`. With `number_images`, each table is one image, numbered by its position."""
        if not tables:
            return cls.of()
        joined = cls(*(np.concatenate([getattr(t, f.name) for t in tables]) for f in fields(cls)))
        if number_images:
            image = np.repeat(np.arange(len(tables), dtype=np.int32), [len(t) for t in tables])
            return replace(joined, image=image)
        return joined

    def __len__(self) -> int:
        return len(self.box)

    def __getitem__(self, rows: np.ndarray | np.bool_ | slice | list[int]) -> Self:
        """The rows that a mask, a slice or an array of positions picks."""
        return type(self)(
            self.box[rows], self.label[rows], self.score[rows], self.image[rows], self.flag[rows]
        )

    def ranking(self) -> np.ndarray:
        """Row positions, best first. Ties break by image, then by x0, y0, x1, y1, then by label."""
        return np.lexsort((self.label, *self.box.T[::-1], self.image, -self.score))


def boxes_of_image(boxes: Boxes, image: int) -> Boxes:
    """One image's rows of a table that is sorted by image, renumbered as image 0."""
    rows = boxes[slice(*np.searchsorted(boxes.image, np.array([image, image + 1], np.int32)))]
    return Boxes.of(rows.box.copy(), rows.label.copy(), rows.score.copy(), 0, rows.flag.copy())


def areas(boxes: np.ndarray) -> np.ndarray:
    """The area of each of (n, 4) boxes."""
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The (n, m) areas shared by (n, 4) and (m, 4) boxes."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    return np.maximum(sides[..., 0], 0) * np.maximum(sides[..., 1], 0)


def pairwise_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The (n, m) intersections over union of (n, 4) and (m, 4) boxes."""
    shared = intersections(first, second)
    return shared / np.maximum(areas(first)[:, None] + areas(second) - shared, 1e-300)
