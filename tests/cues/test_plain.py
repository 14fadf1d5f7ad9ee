"""The compiled cues against their definitions in numpy."""

import numpy as np
import pytest

from ctxdask.core.boxes import Boxes
from ctxdask.core.scene import Scene
from ctxdask.cues import appearance, labels, overlap
from ctxdask.cues.base import View
from ctxdask.cues.registry import CueOptions


@pytest.fixture
def view():
    random = np.random.default_rng(0)
    corner = random.uniform(0, 20, (130, 2))
    boxes = Boxes.of(
        np.hstack([corner, corner + random.uniform(20, 40, (130, 2))]), random.integers(4, size=130)
    )
    return View(Scene("", 64, 64, {}), boxes, random.normal(-2, 2, 130), np.ones(130))


def test_overlap(view):
    (iou, inside, holds), label, probability = view.overlap, view.detections.label, view.probability[:100]
    same, above = label[:, None] == label[:100], np.tri(130, 100, -1, bool)
    stronger, other = same * above * probability, ~same * probability
    weaker = same * ~np.tri(130, 100, 0, bool) * probability
    close, tight = np.clip((iou - 0.3) / 0.4, 0, 1), np.clip((iou - 0.7) / 0.2, 0, 1)
    plain = [1 - (stronger * iou).max(1), (same * above * iou).max(1)]
    for share in close, inside, holds:
        plain += [(stronger * share).max(1), np.log1p((stronger * share).sum(1))]
    for share in close, tight, (1 - close) * holds, (1 - close) * inside:
        plain.append((weaker * share).sum(1) ** 0.5)
    plain += [(other * tight).max(1) ** 0.5, (other * close).sum(1) ** 0.5]
    plain += [(other * inside).max(1), (other * holds).max(1)]
    plain += [np.log1p(group.sum(1)) for group in (stronger, weaker, other)]
    plain.append(np.maximum(stronger.max(1) - view.probability, 0))
    columns = overlap.CUE(CueOptions(), 4).columns({}, view)
    np.testing.assert_allclose(columns, np.column_stack(plain), atol=1e-4)


def test_labels(view):
    (iou, inside, holds), label, context_labels = view.overlap, view.detections.label, np.array([2, 0, 3])
    beliefs = (label[:100, None] == context_labels) * view.probability[:100, None]
    present, rival = np.tile(beliefs.max(0), (130, 1)), np.clip((iou - 0.5) / 0.3, 0, 1) @ beliefs
    plain = np.hstack(
        [present**0.5, rival**0.5, *((share * (iou < 0.6)) @ beliefs for share in (inside, holds))]
    )
    plain = np.minimum(plain, 1) * np.tile(label[:, None] != context_labels, 4)
    np.testing.assert_allclose(labels._relations(view, context_labels), plain, atol=1e-4)


def test_appearance():
    colour, edges, texture = (
        np.random.default_rng(c).integers(256, size=(5, 7, c), dtype="u1") for c in (3, 4, 3)
    )
    lab, detail = colour - 128.0, edges[..., ::-1] / 10
    strength, padded = detail.mean(2, keepdims=True), np.pad(lab, [(1, 1), (1, 1), (0, 0)], "edge")
    plain = [detail - strength, strength / 4 - 2, lab / [64, 16, 16], np.hypot(lab[..., 1], lab[..., 2]) / 16]
    for axis in 1, 0:
        slope = np.gradient(padded, axis=axis)[1:-1, 1:-1]
        plain += [abs(slope[..., 0]) ** 0.5 / 2, np.hypot(slope[..., 1], slope[..., 2]) ** 0.5 * 0.8]
    fast = appearance._channels(colour, edges, texture)
    np.testing.assert_allclose(fast, np.dstack([*plain, texture / 64]), atol=1e-4)
