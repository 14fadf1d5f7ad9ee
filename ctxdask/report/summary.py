"""The few lines that end a run."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ctxdask.core.messages import pluralize, redact
from ctxdask.pipeline.metrics import Metrics, by_key, by_table
from ctxdask.store.schema import ResultTable

MEASURES = {
    "coco": "COCO AP",
    "voc07": "VOC07 mAP",
    "voc12": "VOC12 mAP",
    "fppi": "mean recall at 0.1, 0.5 and 2 FPPI",
    "localization": "localization mAP",
}


def _points(value: float) -> str:
    return f"{100 * value:.1f}"


def _figure(title: str, result: Mapping[str, Any], where: str, ends: Sequence[float]) -> str:
    after = result["after"]
    opening = f"{title}: {MEASURES[after['protocol']]}"
    if "before" not in result:
        interval = f"95% interval {_points(ends[0])} to {_points(ends[1])}"
        return f"{opening} {_points(after['mean'])} {where} ({interval})."
    before = result["before"]["mean"]
    interval = f" (95% interval {100 * ends[0]:+.1f} to {100 * ends[1]:+.1f})"
    change = f"{100 * (after['mean'] - before):+.1f} points{interval}"
    return f"{opening} {_points(before)} -> {_points(after['mean'])} {where}, {change}."


def headline(table: ResultTable, metrics: Metrics) -> str | None:
    """A job's figure on [apply]. Without one, what it did there, and any figure from this run's [train]."""
    result, sentences = by_key(metrics)[table.metrics_key], []
    if result.get("after", {}).get("mean") is not None:
        return _figure(table.title, result, f"on {result['images']:,} images", result["interval"]["mean"])
    if "rows" in result:
        verb, images = (
            table.name.capitalize(),
            pluralize(metrics["images"]["apply"], "image"),
        )
        sentences.append(f"{verb} {pluralize(result['rows'], 'box', 'es')} in {images}.")
    training = result["training"]
    if table.baseline and "train" in metrics["images"] and training.get("after", {}).get("mean") is not None:
        sentences.append(_figure(table.title, training, "out of fold on [train]", training["interval"]))
    return " ".join(sentences) or None


def summary_lines(metrics: Metrics, output: str) -> Iterator[str]:
    yield from filter(None, (headline(table, metrics) for table, _ in by_table(metrics)))
    work = metrics["search"].get("work", {}) if "search" in metrics else {}
    if "opened" in work:
        yield f"The search opened {work['opened']:,} of {pluralize(metrics['images']['apply'], 'image')}."
    elif work.get("discarded"):
        share = work["discarded"] / work["pairs"]
        yield f"The search discarded {share:.1%} of {work['pairs']:,} image and label pairs unswept."
    output = redact(output)
    quoted = shlex.quote(output)
    if failed := sum(metrics["failed"].values()):
        yield (
            f"{failed:,} of {sum(metrics['images'].values()):,} images failed. Their detections are kept and "
            f"marked, and their truth still counts. For the causes: ctxdask status {quoted}"
        )
    yield f"Results are in {output}. Open report.html there to see them."
    for name in metrics["tables"]:
        yield f"Next: ctxdask query {quoted} {name} --top 10"
    if not metrics["tables"]:
        yield f'Next: apply the model with an [apply] section, or with model = "{output}/model.zarr"'
