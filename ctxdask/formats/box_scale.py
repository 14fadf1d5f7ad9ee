"""Refusing boxes that are not in their images' pixels."""

import numpy as np

from ctxdask.core.boxes import areas
from ctxdask.core.errors import InputError

LARGEST_SHARE = 2  # a box may reach outside its image, but larger values are pixels
SHARES = (
    "the boxes are normalised, in shares of the image's sides from 0 to 1. Give pixels: multiply x by the "
    "image's width and y by its height"
)

_SMALLEST_SIDE = 16  # in a smaller image, pixels look like shares
_MANY_IMAGES, _MANY_BOXES = 10, 20
_CORNER = 0.7  # of each side


def are_shares(box: np.ndarray) -> bool:
    """Whether (n, 4) boxes are in shares of their images' sides, and not in pixels."""
    return bool(len(box) and box.max() <= LARGEST_SHARE and box.min() >= -LARGEST_SHARE and (box % 1).any())


def check_box_scale(
    box: np.ndarray, size: np.ndarray | tuple[int, int], where: object, image: np.ndarray | None = None,
    *, smaller: bool = True,
) -> None:  # fmt: skip
    """Raise an InputError, led by `where`, if (n, 4) boxes are shares or come from resized images.

    `size` is one image's width and height, or (n, 2) of each box's image, with 0 where that is unknown.
    `image` then tells the images apart. Of a few images only what is certain is refused, which a smaller
    copy never is. `smaller=False` leaves that test out.
    """
    sides = np.broadcast_to(np.asarray(size, float), (len(box), 2))
    known = sides.min(axis=1) >= _SMALLEST_SIDE
    box, sides = box[known], sides[known]
    if not len(box):
        return
    if are_shares(box):
        raise InputError(f"{where}: {SHARES}")
    many = image is not None and len(box) >= _MANY_BOXES and len(np.unique(image[known])) >= _MANY_IMAGES
    shares = box / np.tile(sides, 2)
    outside = areas(shares.clip(0, 1)) < areas(shares) / 2
    if outside.sum() >= 3 and outside.mean() > (0.2 if many else 0.5):
        worst = shares[:, 2:].max(axis=1).argmax()
        raise InputError(
            f"{where}: {outside.mean():.0%} of the boxes lie mostly outside their image; one reaches "
            f"({box[worst, 2]:.0f}, {box[worst, 3]:.0f}) in an image of {sides[worst, 0]:.0f}x"
            f"{sides[worst, 1]:.0f}. They seem to come from a larger or rotated copy. Scale them to the size "
            "of these images, or give the images that they were made on"
        )
    reach = shares[:, 2:].max(axis=0)
    # Boxes on one spot of a fixed camera's view are no sign of a copy; those of a copy spread over it.
    spread = (np.ptp(shares[:, :2] + shares[:, 2:], axis=0) / 2 > reach / 3).any()
    if smaller and many and spread and (reach < _CORNER).all():
        raise InputError(
            f"{where}: every box lies in the left {reach[0]:.0%} and the top {reach[1]:.0%} of its image. "
            "They seem to come from a smaller copy. Scale them to the size of these images, or give the "
            "images that they were made on"
        )
