"""The protocols against pycocotools, plain slow versions and cases worked by hand."""

import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ctxdask.core.boxes import Boxes, Flag, pairwise_iou
from ctxdask.metrics.calibration import calibration
from ctxdask.metrics.evaluation import curves, evaluate
from ctxdask.metrics.intervals import gain_interval
from ctxdask.metrics.matching import match
from ctxdask.metrics.ranking import Ranking
from ctxdask.metrics.settings import EvaluateSettings

PROTOCOLS = ["coco", "voc07", "voc12", "fppi", "localization"]
IMAGES, LABELS = 12, 3


def scene(seed, flag, n=600):
    """Small whole-number boxes and coarse scores, so that overlaps and scores tie often."""
    random = np.random.default_rng(seed)
    corner = random.integers(0, 12, (80, 2))
    box = np.hstack([corner, corner + random.integers(6, 14, (80, 2))])
    flags = flag * (random.random(80) < 0.2)
    truth = Boxes.of(box, random.integers(0, LABELS, 80), 0, random.integers(0, IMAGES, 80), flags)
    near = truth[np.where(random.random(n) < 0.25, 0, random.integers(0, 80, n))]  # one pair has over 100
    label = np.where(random.random(n) < 0.2, random.integers(0, LABELS, n), near.label)
    moved = near.box + random.integers(-2, 3, (n, 4))
    return truth, Boxes.of(moved, label, random.random(n).round(1), near.image)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("unit", [1, 0.1])
def test_coco_equals_pycocotools_with_crowds_ties_and_many_boxes(seed, unit):
    truth, detections = scene(seed, Flag.CROWD)
    for box in (truth.box, detections.box):  # as read from a file of x, y, width and height
        corner, sides = (box[:, :2] * unit).round(1), ((box[:, 2:] - box[:, :2]) * unit).round(1)
        box[:] = np.hstack([corner, corner + sides])
    ids = np.random.default_rng(seed).permutation(IMAGES)

    def records(boxes):
        rows = zip(boxes.box.tolist(), boxes.label, boxes.score, boxes.image, boxes.flag, strict=True)
        return [
            {"id": n + 1, "image_id": ids[image], "category_id": label, "score": score, "area": 1,
             "bbox": [x0, y0, round(x1 - x0, 1), round(y1 - y0, 1)], "iscrowd": int(flag > 0)}
            for n, ((x0, y0, x1, y1), label, score, image, flag) in enumerate(rows)
        ]  # fmt: skip

    coco = COCO()
    coco.dataset = {
        "images": [{"id": i} for i in ids],
        "categories": [{"id": i} for i in range(LABELS)],
        "annotations": records(truth),
    }
    coco.createIndex()
    oracle = COCOeval(coco, coco.loadRes(records(detections)), "bbox")
    oracle.evaluate()
    oracle.accumulate()
    precision = oracle.eval["precision"][:, :, :, 0, 2]
    ours = evaluate(truth, detections, IMAGES, LABELS, EvaluateSettings(), image_ids=ids)
    assert ours.labels == pytest.approx(precision.mean(axis=(0, 1)), abs=1e-12)
    assert ours.extras["ap50"] == pytest.approx(precision[0].mean(axis=0), abs=1e-12)


def slow_devkit(truth, detections, protocol, iou):
    if protocol == "localization":
        detections = detections[np.isin(detections.image, truth.image)]
    found, outcomes = set(), []
    for row in np.lexsort((detections.image, -detections.score)):
        overlap = pairwise_iou(detections.box[[row]], truth.box)[0] * (truth.image == detections.image[row])
        best = overlap.argmax()
        if overlap[best] < iou:
            outcomes.append(0)
        elif truth.flag[best] == Flag.COUNTED:
            outcomes.append(best not in found)
            found.add(best)
    recall = np.cumsum(outcomes) / np.sum(truth.flag == Flag.COUNTED)
    precision = np.cumsum(outcomes) / np.arange(1, len(outcomes) + 1)
    if protocol == "voc12":
        return np.diff(recall, prepend=0) @ np.maximum.accumulate(precision[::-1])[::-1]
    return np.mean([precision[recall >= r].max(initial=0) for r in np.arange(0, 1.1, 0.1)])


@pytest.mark.parametrize("protocol", ["voc07", "voc12", "localization"])
@pytest.mark.parametrize(("seed", "iou"), [(0, 0.5), (1, 0.3), (2, 0.75)])
def test_voc_equals_a_plain_devkit(protocol, seed, iou):
    truth, boxes = scene(seed, Flag.IGNORED)
    ours = evaluate(truth, boxes, IMAGES, LABELS, EvaluateSettings(protocol=protocol, iou=iou))
    slow = [slow_devkit(truth[truth.label == k], boxes[boxes.label == k], protocol, iou) for k in range(3)]
    assert ours.labels == pytest.approx(slow)


@pytest.mark.parametrize(
    ("box", "outcome"),
    [
        ([4.9, 0, 14.9, 20], 1),
        ([5, 0, 15, 20], 0),  # centres half a width apart
        ([4, 8, 14, 28], 0),  # 0.4 on each axis is 0.57
        ([3, 2, 7, 18], 1),
        ([3.5, 0, 6.5, 20], 0),  # 30% of the true box
        ([-5, -10, 15, 30], 0),  # 25% of itself
    ],
)
def test_perkos_rule(box, outcome):
    assert match(Boxes.of([0, 0, 10, 20]), Boxes.of(box), EvaluateSettings(protocol="fppi")) == [outcome]


def test_fppi_counts_objects_found_within_each_allowance():
    truth = Boxes.of([[0, 0, 10, 10]] * 4, image=range(4))
    hit, miss = [0, 0, 10, 10], [50, 50, 60, 60]
    boxes = Boxes.of([hit, miss, miss, hit, miss, hit], score=-np.arange(6), image=[0, 0, 0, 1, 1, 2])
    settings = EvaluateSettings(protocol="fppi")
    assert evaluate(truth, boxes, 4, 1, settings).as_json(["a"]) == {
        "protocol": "fppi", "mean": 0.5, "at_0.1": 0.25, "at_0.5": 0.5, "at_2": 0.75, "labels": {"a": 0.5},
    }  # fmt: skip
    curve = curves(truth, boxes, 4, 1, settings)[0]
    assert np.array(curve).tolist() == [[0, 0.5, 0.75], [0.25, 0.5, 0.75], [0, -3, -5]]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_flags_and_min_height(protocol):
    boxes = [[0, 0, 50, 50], [100, 0, 150, 50], [200, 0, 400, 200], [500, 0, 550, 50], [600, 0, 650, 39]]
    truth = Boxes.of(boxes, flag=[*Flag, Flag.COUNTED])
    detections = Boxes.of([boxes[0], *boxes, [210, 10, 220, 20]], score=[0, 1, 1, 1, 1, 1, 1])
    outcomes = match(truth, detections, EvaluateSettings(protocol=protocol, min_height=40))
    assert outcomes.tolist() == [0, 1, -1, -1, 0, -1, -1]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_nothing_to_score(protocol):
    settings, one = EvaluateSettings(protocol=protocol), Boxes.of([0, 0, 5, 5])
    assert evaluate(one, Boxes.of(), 1, 2, settings).as_json("ab")["labels"] == {"a": 0}
    assert '"mean": null' in json.dumps(evaluate(Boxes.of(), one, 1, 1, settings).as_json("a"))
    assert np.isnan(gain_interval(Boxes.of(), None, Boxes.of(), 0, 1, settings, draws=3).mean).all()
    assert [len(curve.x) for curve in curves(Boxes.of(), one, 1, 2, settings)] == [0, 0]


def test_area_under_the_precision_curve_is_the_all_point_ap():
    arguments = (*scene(0, Flag.IGNORED), IMAGES, LABELS, EvaluateSettings(protocol="voc12"))
    areas = [np.diff(curve.x, prepend=0) @ curve.y for curve in curves(*arguments)]
    assert areas == pytest.approx(evaluate(*arguments).labels)
    assert [len(curve.x) for curve in curves(*arguments, points=5)] == [5] * LABELS


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_weighting_images_equals_repeating_them(protocol):
    truth, boxes = scene(3, Flag.IGNORED)
    boxes.score[:] = np.random.default_rng(0).random(len(boxes))
    settings, drawn = EvaluateSettings(protocol=protocol), np.random.default_rng(1).integers(0, 12, 12)
    repeated = [Boxes.join([b[b.image == i] for i in drawn], number_images=True) for b in (truth, boxes)]
    weights = np.bincount(drawn, minlength=IMAGES).astype(np.int32)
    weighted = Ranking.of(truth, boxes, IMAGES, LABELS, settings).scores(weights).mean(axis=0)
    assert weighted == pytest.approx(evaluate(*repeated, IMAGES, LABELS, settings).labels)


def test_interval_is_paired_and_as_wide_as_a_binomial_one():
    truth = Boxes.of([[0, 0, 9, 9]] * 400, image=np.arange(400) * 2)  # part of a larger set
    half, settings = truth[:200], EvaluateSettings(protocol="voc12")
    assert gain_interval(truth, None, half, 400, 1, settings).mean == pytest.approx((0.451, 0.549), abs=0.01)
    assert gain_interval(truth, half, half, 400, 1, settings).mean == (0, 0)
    gain = gain_interval(truth, half, truth[:240], 400, 2, settings)
    assert gain.labels[0] == pytest.approx((0.071, 0.129), abs=0.01)
    assert np.isnan(gain.labels[1]).all()


def test_calibration_error():
    result = calibration(np.array([0.05, 0.25, 0.25, 0.9, 1, 0.5]), np.array([1, 0, 0, 1, 1, -1], np.int8))
    assert result.error == pytest.approx((0.25 + 0.05) / 2)
    assert result.count.tolist() == [2, 2]
    assert calibration(np.zeros(1), np.zeros(1, np.int8)).as_json()["error"] is None


@pytest.mark.parametrize("n_labels", [1, 300])
def test_long_rankings_with_many_ties_against_plain_numpy(n_labels):
    random, size = np.random.default_rng(0), 40_000
    left = 20.0 * np.arange(size)
    label, image = random.integers(n_labels, size=size), random.integers(5000, size=size)
    corners = np.column_stack([left, 0 * left, left + 9, 0 * left + 9])
    boxes, correct = Boxes.of(corners, label, random.normal(size=size).round(1), image), left % 60 == 0
    ranking = Ranking.of(boxes[correct], boxes, 5000, n_labels, EvaluateSettings(protocol="voc12"))
    order = np.lexsort((image, -boxes.score, label))
    assert ranking.rows.tolist() == order.tolist()
    hit = correct[order[label[order] == 0]]
    precision = np.maximum.accumulate((hit.cumsum() / np.arange(1, len(hit) + 1))[::-1])[::-1]
    assert ranking.scores()[0, 0] == pytest.approx(precision[hit].mean(), abs=1e-12)


def test_the_value_without_cocos_cap_stands_beside_the_capped_one():
    box = np.array([0, 0, 5, 5]) + 10 * np.arange(300)[:, None]
    dense, rule = Boxes.of(box), EvaluateSettings()
    result = evaluate(dense, dense, 1, 1, rule).as_json(["cat"])
    assert (result["mean"], result["uncapped"]) == (pytest.approx(34 / 101), 1)
    assert evaluate(dense, dense, 1, 1, rule, capped=False).mean == 1
    spread = Boxes.of(box, np.arange(300) % 3)
    assert "uncapped" not in evaluate(spread, spread, 1, 3, rule).extras
