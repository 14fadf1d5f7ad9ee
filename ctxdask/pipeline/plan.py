"""What the stages are asked to do: a job with its inputs read and checked."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ctxdask.detectors.loader import Detector
from ctxdask.localize.settings import SearchSettings
from ctxdask.metrics.settings import EvaluateSettings
from ctxdask.pipeline.blocking import largest_block
from ctxdask.pipeline.inputs import Inputs
from ctxdask.pipeline.reading import Counts
from ctxdask.pipeline.stored_index import StoredIndex
from ctxdask.rescoring.settings import RescoreSettings
from ctxdask.store.output import Output
from ctxdask.store.root import Store


@dataclass(frozen=True)
class SplitPlan:
    """The training images, or those that the model is applied to."""

    inputs: Inputs
    complete: bool = False
    detector: Detector | None = None  # run on the workers; None if the detections are in files, or absent
    rename: Mapping[str, str] = field(default_factory=dict)  # from the detector's labels to the plan's
    group: str | None = None  # a pattern whose first capture names an image's clip or camera
    replace_detections: bool = False
    notes: Sequence[str] = ()

    @property
    def index(self) -> StoredIndex | None:
        return self.inputs.index

    @property
    def counts(self) -> Counts:
        return self.inputs.reading.counts

    @property
    def has_truth(self) -> bool:
        return bool(self.inputs.request.truth)

    @property
    def has_detections(self) -> bool:
        """Whether files give them."""
        return bool(self.inputs.request.detections)


def group_names(pattern: str | None, names: Iterable[str]) -> list[str]:
    """The named group of each of these images; empty where it has none."""
    matches = (re.search(pattern, name) if pattern else None for name in names)
    return [(match[1] or "") if match else "" for match in matches]


@dataclass(frozen=True)
class Plan:
    output: Output
    labels: tuple[str, ...]  # those that the models know
    only_labels: tuple[str, ...] | None  # if given, detections of any other label are left out
    parts: Mapping[str, SplitPlan]  # by store: "train", "apply" or both
    model: Store | None  # in place of training
    rescore: RescoreSettings | None
    search: SearchSettings | None
    rule: EvaluateSettings
    seed: int
    block_size: int | None
    image_timeout: float
    network: str | None = None  # if the job names one; a folder's path is absolute

    @property
    def jobs(self) -> dict[str, RescoreSettings | SearchSettings]:
        """The sections that were asked for, by name."""
        return {job: section for job in ("rescore", "search") if (section := getattr(self, job)) is not None}

    @property
    def search_settings(self) -> SearchSettings:
        """The search's settings, which also serve it as a detector, and set the feature grid."""
        classical = self.rescore is not None and self.rescore.features == "none"
        return self.search or SearchSettings(features="sift" if classical else "dinov2")

    @property
    def is_deep(self) -> bool:
        if self.model:
            return bool(self.model.attributes("dinov2"))
        return "dinov2" in (self.search_settings.features, self.rescore and self.rescore.features)

    @property
    def largest_block(self) -> int:
        features, settings = "dinov2" if self.is_deep else "sift", self.search_settings
        cells = settings.cells if settings.features == features else None
        if self.model:
            cells = self.model.attributes(features).get("info", {}).get("cells")
        return largest_block(self.is_deep, cells)

    @property
    def needed_models(self) -> list[str]:
        return needed_models(self.rescore, self.search)


def needed_models(rescore: RescoreSettings | None, search: SearchSettings | None) -> list[str]:
    """The searcher is needed as a detector too."""
    searches = search is not None or (rescore is not None and rescore.detector == "search")
    return ["rescore"] * (rescore is not None) + ["search"] * searches
