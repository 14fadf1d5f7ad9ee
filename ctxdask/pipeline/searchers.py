"""The two kinds of search model, behind the calls that a stage or a loaded model makes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from ctxdask.core.boxes import MOST_PER_IMAGE, Boxes
from ctxdask.core.errors import InputError
from ctxdask.core.fitted import Fitted
from ctxdask.core.scene import Scene
from ctxdask.fewshot import model as fewshot
from ctxdask.localize import model as localize
from ctxdask.pipeline.models import StoredModel

AnySearcher = fewshot.Searcher | localize.ExactSearcher
_PER_IMAGE_ON_CELLS = 3


def searcher_of(fitted: Fitted) -> AnySearcher:
    return fewshot.Searcher(fitted) if "box_network" in fitted.info else localize.ExactSearcher(fitted)


@lru_cache(maxsize=4)
def load_searcher(model: StoredModel) -> AnySearcher:
    return searcher_of(model.load())


def boxes_per_image(searcher: AnySearcher, asked: int | None) -> int:
    if asked is not None and not 1 <= asked <= MOST_PER_IMAGE:
        raise InputError(f"per_image must be from 1 to {MOST_PER_IMAGE:,}, not {asked}.")
    return asked or (fewshot.PER_IMAGE if isinstance(searcher, fewshot.Searcher) else _PER_IMAGE_ON_CELLS)


def search_scenes(
    searcher: AnySearcher, scenes: Sequence[Scene], per_image: int | None, method: str = "auto",
    top: int | None = None, floors: np.ndarray | None = None, judged: Sequence[Boxes] | None = None,
) -> tuple[Boxes, dict[str, int]]:  # fmt: skip
    """At least each label's `top` boxes that reach its floor, with the scene's position as `image`.

    The counts are of (image, label) `pairs`, and of those `discarded` unsearched.
    """
    most = boxes_per_image(searcher, per_image)
    if isinstance(searcher, localize.ExactSearcher):
        return searcher.search(scenes, per_image=most, method=method, top=top, floors=floors, judged=judged)
    tables = (
        searcher.detect(scene, None, most, judged[n] if judged else None) for n, scene in enumerate(scenes)
    )
    found = Boxes.join([replace(table, image=table.image + n) for n, table in enumerate(tables)])
    return found, {"pairs": len(scenes) * len(searcher.models), "discarded": 0}
