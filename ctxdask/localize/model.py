"""Searching stored images with a fitted model."""

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from ctxdask.core.boxes import MOST_PER_IMAGE, Boxes
from ctxdask.core.errors import InputError, StoreError
from ctxdask.core.fitted import Fitted
from ctxdask.core.scene import Scene
from ctxdask.localize.calibration import heavy_tailed_sigmoid, log_odds_below
from ctxdask.localize.cell_features import cell_features_for, shape_of
from ctxdask.localize.ess import WeightMap
from ctxdask.localize.grid import in_cells, in_pixels
from ctxdask.localize.scorers.kernel_svm import KernelScorer
from ctxdask.localize.scorers.network import NetworkScorer
from ctxdask.localize.scoring import Scorer
from ctxdask.localize.top_k import best_boxes, weight_map
from ctxdask.localize.training import VERSION


class ExactSearcher:
    """Applies a fitted search model to scenes, of which it reads the layers named in `layers`."""

    calibrated = False  # the scaling is fitted on the network's training images, so it is overconfident

    def __init__(self, fitted: Fitted) -> None:
        info = fitted.info
        if info.get("version", 0) > VERSION:
            raise StoreError("the search model was fitted by a newer release of ctxdask: upgrade to use it")
        self.fitted = fitted
        self.features = cell_features_for(info["features"], info["words"], info["negatives"])
        self.layers = self.features.layers
        self._has_curve = "calibration" in fitted.parameters

    @cached_property
    def scorer(self) -> Scorer:
        """Made on first use, since a model with no trained label has no weights."""
        scorer = KernelScorer if self.fitted.info["negatives"] == "random" else NetworkScorer
        return scorer(self.fitted, self.features)

    def search(
        self, scenes: Sequence[Scene], *, per_image: int, method: str = "auto", top: int | None = None,
        floors: np.ndarray | None = None, judged: Sequence[Boxes] | None = None,
    ) -> tuple[Boxes, dict[str, int]]:  # fmt: skip
        """For each label, the `top` best boxes in these scenes that score at least ``floors[label]``.

        A scene gives at most `per_image` boxes, each the best that barely overlaps the label's better and
        `judged` boxes there. The counts are of (image, label) `pairs`, and of those `discarded` by a bound.
        """
        if method not in ("auto", "ess"):
            raise InputError(f"method must be 'auto' or 'ess', not {method!r}")
        if not 1 <= per_image <= MOST_PER_IMAGE:
            raise InputError(f"per_image must be from 1 to {MOST_PER_IMAGE:,}, not {per_image:,}")
        trained = self.fitted.info["trained"]
        shapes = [shape_of(scene, self.features) for scene in scenes]

        @lru_cache(maxsize=None if len(trained) > 1 else 0)  # kept only if a second label will read it
        def prepare(position: int) -> Any:
            return self.scorer.prepare(scenes[position])

        def weight_maps(row: int, label: int) -> Iterator[WeightMap]:
            for position, scene in enumerate(scenes):
                avoid = None
                if judged is not None and len(seen := judged[position]):
                    avoid = in_cells(seen.box[seen.label == label], scene, shapes[position])
                score_maps = self.scorer.score_maps(prepare(position), row).rounded()
                yield weight_map(score_maps, float(self.fitted["theta"][row]), avoid)

        tables, discarded = [], 0
        for row, label in enumerate(trained):
            maps = weight_maps(row, label)
            floor = -np.inf if floors is None else float(floors[label])
            found, unsearched = best_boxes(maps, per_image, top, self._raw_floor(row, floor), method)
            table = Boxes.of(
                [in_pixels(np.array(box), scenes[i], shapes[i]) for _, i, box in found],
                label,
                self.final_scores(row, np.array([score for score, _, _ in found])),
                [position for _, position, _ in found],
            )
            tables.append(table[table.score >= floor])
            discarded += unsearched
        return Boxes.join(tables), {"pairs": len(scenes) * len(trained), "discarded": discarded}

    def final_scores(self, row: int, raw: np.ndarray) -> np.ndarray:
        """The reported scores, from raw scores of the `row`th trained label."""
        if not self._has_curve:
            return raw
        slope, intercept, ceiling = self.fitted["calibration"][row]
        return ceiling * heavy_tailed_sigmoid(slope * raw + intercept)

    def _raw_floor(self, row: int, floor: float) -> float:
        if not self._has_curve:
            return floor
        slope, intercept, ceiling = self.fitted["calibration"][row]
        return float((log_odds_below(floor / ceiling) - intercept) / slope)
