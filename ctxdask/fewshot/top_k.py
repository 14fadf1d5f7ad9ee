"""The best boxes of a collection, from as few of its images as their ceilings allow."""

from collections.abc import Callable

import numpy as np

from ctxdask.core.boxes import Boxes

Opener = Callable[[np.ndarray, np.ndarray], Boxes]
_GROWTH = 8  # a batch is at least this small a share of what is already open, so that rounds stay few


def top_boxes(
    ceilings: np.ndarray, open_images: Opener, top: int, *, batch: int = 8, exhaustive: bool = False
) -> tuple[Boxes, int]:
    """Each label's `top` best boxes, by label and then best first; and how many images were opened.

    `ceilings` is (images, labels), and -inf where there is nothing to search. ``open_images(images, wanted)``
    gets rising image positions and a boolean (len(images), labels), and returns those pairs' boxes, whose
    `image` is the position. Images are opened in falling order of ceiling until none can enter the top, so
    the result is that of `exhaustive`, ties included, for any `batch`.
    """
    count, labels = ceilings.shape
    orders = np.argsort(-ceilings.T, axis=1, kind="stable")
    best = [Boxes.of()] * labels
    opened, start = np.zeros(count, bool), 0
    while start < count:
        stop = start + max(batch, start // _GROWTH)
        wanted = np.zeros(ceilings.shape, bool)
        for label, (order, kept) in enumerate(zip(orders, best, strict=True)):
            floor = kept.score[-1] if len(kept) == top and not exhaustive else np.finfo(float).min
            wanted[order[start:stop], label] = ceilings[order[start:stop], label] >= floor
        images = np.flatnonzero(wanted.any(axis=1))
        if not len(images):
            break
        found = open_images(images, wanted[images])
        for label in np.unique(found.label):
            merged = Boxes.join([best[label], found[found.label == label]])
            best[label] = merged[merged.ranking()[:top]]
        opened[images], start = True, stop
    return Boxes.join(best), int(opened.sum())
