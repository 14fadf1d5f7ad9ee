"""A comparison in a store: its figures are the group's attributes, and its curves are arrays."""

import numpy as np

from ctxdask.metrics.comparison import Comparison
from ctxdask.metrics.spans import CURVE_POINTS
from ctxdask.store import schema
from ctxdask.store.group import BlockManifest, Group
from ctxdask.store.root import Store


def write_comparison(target: Group, key: str, result: Comparison) -> BlockManifest:
    notes = {name: value for name, value in result.items() if name != "curves"}
    if "curves" not in result:
        return target.write(None, key, [], notes)
    sides, labels = result["curves"], list(result["curves"]["after"])
    points = np.full((2, len(sides), len(labels), CURVE_POINTS), np.nan)
    for side, curves in enumerate(sides.values()):
        for label, curve in enumerate(curves.values()):
            points[:, side, label, : len(curve[0])] = curve
    columns = schema.fill(schema.CURVES, side=list(sides), label=labels, x=points[0], y=points[1])
    return target.write(None, key, columns, notes)


def read_curves(store: Store, group: str) -> dict[str, dict[str, list[list[float]]]]:
    """Each curve's x and y, by side and label."""
    stored, manifest = store.finished(group)
    if not manifest.variables:
        return manifest.notes.get("curves", {})  # where format 1 has them
    arrays = stored.read(None, None, manifest)
    return {
        side: {
            label: [axis[~np.isnan(axis)].tolist() for axis in curve]
            for label, *curve in zip(arrays["label"].tolist(), xs, ys, strict=True)
        }
        for side, xs, ys in zip(arrays["side"].tolist(), arrays["x"], arrays["y"], strict=True)
    }
