"""The few lines that end a run."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ctxdask.core.messages import pluralize, redact
from ctxdask.pipeline.metrics import JobMetrics, Metrics, by_key, by_table
from ctxdask.store.schema import REFINED, RESCORED, ResultTable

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


def _is_measured(result: Mapping[str, Any]) -> bool:
    return result.get("after", {}).get("mean") is not None


def measured(table: ResultTable, metrics: Metrics) -> tuple[Mapping[str, Any], str] | None:
    """A table's figures and where they are from: [apply], or failing that this run's [train], out of fold."""
    job: JobMetrics = by_key(metrics)[table.metrics_key]
    if _is_measured(job):
        return job, f"on {job['images']:,} images"
    training = job["training"] if table.baseline else job.get("out_of_fold", {})
    return (
        (training, "out of fold on [train]")
        if "train" in metrics["images"] and _is_measured(training)
        else None
    )


def headline(table: ResultTable, metrics: Metrics) -> str | None:
    """A job's figure on [apply]. Without one, what it did there, and any figure from this run's [train]."""
    job, sentences = by_key(metrics)[table.metrics_key], []
    if "rows" in job and not _is_measured(job):
        boxes, images = pluralize(job["rows"], "box", "es"), pluralize(metrics["images"]["apply"], "image")
        sentences.append(f"{table.name.capitalize()} {boxes} in {images}.")
    if found := measured(table, metrics):
        ends = found[0]["interval"]  # a training report has its labels' intervals apart
        sentences.append(_figure(table.title, *found, ends["mean"] if isinstance(ends, dict) else ends))
    return " ".join(sentences) or None


def _counts(counts: Mapping[str, float]) -> str:
    removed, gained = int(counts["false_removed"]), int(counts["objects_gained"])
    false = f"{'removes' if removed >= 0 else 'adds'} {abs(removed):,} {'of' if removed >= 0 else 'to'}"
    objects = pluralize(abs(gained), f"{'more' if gained >= 0 else 'fewer'} object")
    return (
        f"{false} the detector's {pluralize(int(counts['false']), 'false positive')} at equal recall, "
        f"or finds {objects} than its {counts['correct']:,} at equal precision"
    )


def in_users_terms(metrics: Metrics) -> Iterator[str]:
    """What rescoring and refinement change at the detector's best threshold."""
    for table in (RESCORED, REFINED):
        found = measured(table, metrics) if table.metrics_key in metrics else None
        if found and "at_equal" in found[0]:
            yield f"{table.title} {_counts(found[0]['at_equal'])}."


def sources_of_gain(metrics: Metrics) -> Iterator[str]:
    """The best that needs no context, and how much of rescoring's gain needs pixels."""
    found = measured(RESCORED, metrics) if "rescore" in metrics else None
    if found is None:
        return
    if baselines := found[0].get("baselines"):
        name, best = max(baselines.items(), key=lambda item: (item[1]["gain"], item[1]["false_removed"]))
        yield (
            f"The best of NMS, Soft-NMS and calibration is {name}: {100 * best['gain']:+z.1f} points, with "
            f"{-best['false_removed']:+,} false positives or {best['objects_gained']:+,} objects."
        )
    training = metrics["rescore"]["training"]
    if training.get("gain_from_boxes") is not None and training["gain"] is not None:
        boxes, total = 100 * training["gain_from_boxes"], 100 * training["gain"]
        yield (
            f"Of rescoring's {total:+z.1f} points out of fold, the boxes alone give {boxes:+z.1f}, "
            f"and the pixels {total - boxes:+z.1f} more."
        )


def summary_lines(metrics: Metrics, output: str) -> Iterator[str]:
    yield from in_users_terms(metrics)
    yield from filter(None, (headline(table, metrics) for table, _ in by_table(metrics)))
    yield from sources_of_gain(metrics)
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
