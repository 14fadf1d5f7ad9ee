"""The [evaluate] section of a job file."""

from typing import Literal

from pydantic import Field

from ctxdask.core.settings import Settings


class EvaluateSettings(Settings):
    """What counts as a correct detection, and how a ranking is scored.

    It takes the keys of `[evaluate]` in the [job file](job-file.md) as keyword arguments.

    Examples
    --------
    >>> EvaluateSettings(protocol="voc07").iou
    0.5
    """

    protocol: Literal["coco", "voc07", "voc12", "fppi", "localization"] = "coco"
    """`coco`: pycocotools' AP. `voc07`, `voc12`: the devkit's 11-point and all-point AP. `fppi`: the share of
    objects found at 0.1, 0.5 and 2 false positives per image. `localization`: `voc07` on the images that
    contain the label."""

    iou: float = Field(default=0.5, gt=0, le=1)
    """The overlap that counts as correct in training, and so what a probability means. The VOC protocols
    score at it too; `coco` always scores at 0.5 to 0.95, and `fppi` has its own rule."""

    min_height: float = Field(default=0, ge=0)
    """Truth boxes of fewer pixels in height are ignored, not missed."""
