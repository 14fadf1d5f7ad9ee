"""What reading one split settled, so that the next is read alike."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Conventions:
    """[apply] often lacks the truth and the names that showed how [train]'s files are meant. All is JSON."""

    truth_names: dict[str, str] = field(default_factory=dict)  # of YOLO truth, by class
    detection_names: dict[str, dict[str, str]] = field(default_factory=dict)  # by format, then by id
    function_names: dict[str, str] = field(default_factory=dict)  # of a detector function's ids
    names_given: bool = False  # they came from `names`, and not from the truth
    numbering: dict[str, str] = field(default_factory=dict)  # by format: how its ids count through `names`
    rename: dict[str, str] = field(default_factory=dict)
    labels: list[str] = field(default_factory=list)  # the truth's, whose letter case holds
    image_id: str | None = None  # COCO results' is the truth's "id" or the file's "stem", where they differ
    keypoint_values: int = 0

    def for_model(self, with_detections: bool) -> dict[str, Any]:
        """What a model stores: nothing for plain files. It has its labels anyway."""
        kept = vars(self).keys() - {"labels"} if with_detections else {"truth_names"}
        return {name: value for name, value in vars(self).items() if value and name in kept}
