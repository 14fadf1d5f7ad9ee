"""The few lines that end a run."""

import shlex
from collections.abc import Iterator, Mapping
from typing import Any

MEASURES = {
    "coco": "COCO AP",
    "voc07": "VOC07 mAP",
    "voc12": "VOC12 mAP",
    "fppi": "mean recall at 0.1, 0.5 and 2 FPPI",
    "localization": "localization mAP",
}


def _points(value: float) -> str:
    return f"{100 * value:.1f}"


def headline(job: str, metrics: Mapping[str, Any]) -> str | None:
    """One job's result on [apply], or failing that, out of fold on [train]."""
    evaluated = metrics.get("after", {}).get("mean") is not None
    result = metrics if evaluated or job == "search" else metrics["training"]
    if (after := result.get("after", {})).get("mean") is None:
        return None
    where = f"on {metrics['images']:,} images" if evaluated else "out of fold on [train]"
    opening = f"{'Rescoring' if job == 'rescore' else 'Search'}: {MEASURES[after['protocol']]}"
    ends = result["interval"]["mean"] if evaluated else result["interval"]
    if "before" not in result:
        interval = f" (95% interval {_points(ends[0])} to {_points(ends[1])})"
        return f"{opening} {_points(after['mean'])} {where}{interval}."
    before = result["before"]["mean"]
    interval = f" (95% interval {100 * ends[0]:+.1f} to {100 * ends[1]:+.1f})"
    change = f"{100 * (after['mean'] - before):+.1f} points{interval}"
    return f"{opening} {_points(before)} -> {_points(after['mean'])} {where}, {change}."


def summary_lines(metrics: Mapping[str, Any], output: str) -> Iterator[str]:
    for job in ("rescore", "search"):
        if job in metrics and (line := headline(job, metrics[job])):
            yield line
    work = metrics.get("search", {}).get("work", {})
    if work.get("discarded"):
        share = work["discarded"] / work["pairs"]
        yield f"The search discarded {share:.1%} of {work['pairs']:,} image and label pairs unswept."
    quoted = shlex.quote(output)
    if failed := sum(metrics["failed"].values()):
        yield (
            f"{failed:,} of {sum(metrics['images'].values()):,} images failed. Their detections are kept and "
            f"marked, and their truth still counts. For the causes: ctxdask status {quoted}"
        )
    yield f"Results are in {output}. Open report.html there to see them."
    for table in metrics["tables"]:
        yield f"Next: ctxdask query {quoted} {table} --top 10"
    if not metrics["tables"]:
        yield f'Next: apply the model with an [apply] section, or with model = "{output}/model.zarr"'
