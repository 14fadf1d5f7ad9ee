import json
from dataclasses import replace

import numpy as np
import pytest

from ctxdask.core.boxes import Boxes, Flag, pairwise_iou
from ctxdask.core.scene import Example, Scene
from ctxdask.metrics.calibration import calibration
from ctxdask.metrics.evaluation import evaluate
from ctxdask.metrics.matching import match
from ctxdask.metrics.settings import EvaluateSettings
from ctxdask.rescoring.model import Rescorer
from ctxdask.rescoring.refinement.model import Refiner
from ctxdask.rescoring.settings import RescoreSettings
from tests.rescoring.streets import HEIGHT, LABELS, RULE, WIDTH, noise_layers, tables, train

DEEP = {"features": "dinov2", "cues": ["overlap", "search"]}


def field(number):
    """Two people and a bird, drawn in the deep features.

    The detector misses the second person, and draws the first too far right, twice. Its bird is exact.
    """
    random = np.random.default_rng(number)
    layers = noise_layers(random)
    corners = np.column_stack([random.permutation(3) * 6 + 1, random.integers(1, 9, 3)])
    cells = np.hstack([corners, corners + random.integers(3, 6, (3, 2))])
    for (x0, y0, x1, y1), label in zip(cells, (0, 0, 1), strict=True):
        layers["patches"][y0:y1, x0:x1, 4 * label : 4 * label + 4] += 90
    truth, stray = 16.0 * cells, random.uniform(0, 180, (4, 2))
    shifted = truth[0] + 0.2 * (truth[0, 2] - truth[0, 0]) * np.array([1, 0, 1, 0])
    boxes = np.vstack([shifted, shifted + 1, truth[2], np.hstack([stray, stray + 30])])
    scores = np.r_[random.normal(1, 1, 2), 9, random.normal(size=4)]
    detections = Boxes.of(boxes, [0, 0, 1, 0, 0, 1, 1], scores)
    return Example(Scene(f"{number:03}", WIDTH, HEIGHT, layers), Boxes.of(truth, [0, 0, 1]), detections)


TRAIN, NEW = list(map(field, range(30))), list(map(field, range(100, 130)))


def refiner_of(fitted):
    return Refiner(fitted, Rescorer(fitted))


@pytest.fixture(scope="module")
def fitted():
    return train(TRAIN, **DEEP)


@pytest.fixture(scope="module")
def results(fitted):
    return [refiner_of(fitted).refine(e.scene, e.detections) for e in NEW]


def test_edges_are_mended_misses_added_and_repeats_dropped(results):
    mended = added = 0
    for example, (_, _, boxes, source) in zip(NEW, results, strict=True):
        sure = (boxes.score > 0.5) & (boxes.label == 0)
        overlaps = pairwise_iou(example.truth.box[:2], boxes.box[sure])
        assert np.isin(source, [0, 1]).sum() == 1
        mended += np.any((overlaps[0] > 0.8) & np.isin(source[sure], [0, 1]))  # the detector's IoU is 0.67
        added += np.any((overlaps[1] > 0.5) & ~np.isin(source[sure], [0, 1]))
    assert min(mended, added) >= 27


def test_a_label_that_cannot_gain_keeps_its_rescored_boxes(fitted, results):
    assert fitted.info["refinement"]["steps"] == {
        "refined": ["person"],
        "moved": ["person"],
        "added": ["person"],
    }
    for example, (scores, _, boxes, source) in zip(NEW, results, strict=True):
        birds = boxes.label == 1
        assert sorted(source[birds]) == [2, 5, 6]
        np.testing.assert_array_equal(boxes.box[birds], example.detections.box[source[birds]])
        np.testing.assert_array_equal(boxes.score[birds], scores[source[birds]])


def test_the_report_predicts_new_images_and_the_scores_are_probabilities(fitted, results):
    truth, refined = tables(NEW)[0], Boxes.join([each.boxes for each in results], number_images=True)
    report = fitted.info["refinement"]
    assert report["gain"] > fitted.info["report"]["gain"] + 0.15
    assert evaluate(truth, refined, len(NEW), 2, RULE).mean == pytest.approx(
        report["after"]["mean"], abs=0.05
    )
    assert calibration(refined.score, match(truth, refined, RULE)).error < 0.05
    assert evaluate(truth, refined, len(NEW), 2, EvaluateSettings()).labels[0] > 0.6


def test_row_order_does_not_matter_and_the_rescored_scores_are_the_rescorers(fitted, results):
    example, order = NEW[0], np.random.default_rng(0).permutation(7)
    shuffled = refiner_of(fitted).refine(example.scene, example.detections[order])
    np.testing.assert_array_equal(shuffled.boxes.box, results[0].boxes.box)
    np.testing.assert_array_equal(shuffled.boxes.score, results[0].boxes.score)
    np.testing.assert_array_equal(np.append(order, -1)[shuffled.source], results[0].source)
    np.testing.assert_array_equal(
        Rescorer(fitted).rescore(example.scene, example.detections)[0], results[0].scores
    )


def test_failed_images_and_untrained_labels_keep_their_boxes_and_empty_ones_gain_some(fitted):
    refiner, (scene, detections) = refiner_of(fitted), (NEW[0].scene, NEW[0].detections)
    for seen, given in (None, detections), (scene, replace(detections, label=detections.label + 2)):
        _, _, boxes, source = refiner.refine(seen, given)
        assert sorted(source[source >= 0]) == list(range(7))
        np.testing.assert_array_equal(boxes.box[source >= 0], given.box[source[source >= 0]])
    assert not len(refiner.refine(None, Boxes.of()).boxes)
    alone = refiner.refine(scene, Boxes.of())
    assert set(alone.source) == {-1}
    assert pairwise_iou(NEW[0].truth.box[:2], alone.boxes.box[:2]).max(axis=1).min() > 0.5


def with_verdicts(example):
    wrong = Boxes.of(example.detections.box[3:], example.detections.label[3:], flag=Flag.REJECTED)
    return replace(example, truth=Boxes.join([example.truth, wrong]), complete=False)


@pytest.mark.parametrize(
    "examples",
    [
        TRAIN[:1],
        [replace(e, truth=Boxes.of()) for e in TRAIN[:6]],
        [TRAIN[0], *(replace(e, detections=Boxes.of()) for e in TRAIN[1:6])],
        list(map(with_verdicts, TRAIN[:8])),
    ],
    ids=["one image", "no objects", "one image with detections", "partial labels"],
)
def test_with_nothing_to_learn_from_the_refined_boxes_are_the_detections(examples):
    fitted = train(examples, (*LABELS, "absent"), features="dinov2")
    json.dumps(fitted.info, allow_nan=False)
    scores, _, boxes, source = refiner_of(fitted).refine(NEW[0].scene, NEW[0].detections)
    np.testing.assert_array_equal(boxes.box, NEW[0].detections.box[source])
    np.testing.assert_array_equal(boxes.score, np.sort(scores)[::-1])


def test_when_a_job_refines():
    assert RescoreSettings().refines
    assert RescoreSettings(cues=["deep_box"]).fitted_cues == ("deep_box", "search")
    for keys in {"refine": False}, {"features": "none"}, {"preset": "paper"}, {"fusion": "kde"}:
        assert not RescoreSettings(**keys).refines
    with pytest.raises(ValueError, match="refine = true needs"):
        RescoreSettings(refine=True, features="none")
