"""Scoring a file of detections against the truth, with no job."""

from typing import Any

from ctxdask.core.errors import InputError
from ctxdask.core.paths import PathLike, locate
from ctxdask.formats.split import load_split
from ctxdask.metrics.evaluation import evaluate
from ctxdask.metrics.settings import EvaluateSettings


def evaluate_files(
    truth: PathLike, detections: PathLike, rule: EvaluateSettings, *, subset: PathLike | None = None,
    images: PathLike | None = None, names: PathLike | None = None,
) -> tuple[dict[str, Any], list[str]]:  # fmt: skip
    """The result as `evaluate --json` prints it, and notes on the files."""
    split = load_split(
        locate(images) if images else None,
        truth=[locate(truth)],
        subset=locate(subset) if subset else None,
        detections=[locate(detections)],
        names=locate(names) if names else None,
    )
    assert split.truth is not None
    if rule.min_height and not split.in_pixels:
        raise InputError(
            "min_height is in pixels, but the images' sizes are unknown. Give their folder (--images)."
        )
    labelled = sorted({split.labels[label] for label in set(split.truth.label.tolist())})
    if not labelled:
        raise InputError(f"{truth} holds no labelled box to score against.")
    split = split.with_labels(labelled).with_unchecked_ignored(only_detected=True)
    assert split.truth is not None
    assert split.detections is not None
    found = (
        split.detections if split.covered.all() else split.detections[split.covered[split.detections.image]]
    )
    size = int(split.covered.sum()), len(split.labels)
    result = evaluate(split.truth, found, *size, rule, image_ids=split.image_order).as_json(split.labels)
    if result["mean"] is None:
        raise InputError(f"Every box in {truth} is ignored, so there is nothing to score against.")
    return result, split.notes
