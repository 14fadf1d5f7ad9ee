import json
import pickle
from dataclasses import replace

import numpy as np
import pytest

from ctxdask.core.boxes import Boxes, Flag
from ctxdask.core.fitted import run_steps
from ctxdask.core.scene import Example, Scene, TrainingSet
from ctxdask.features import FeatureEncoder, pretrained_vocabulary
from ctxdask.fewshot.background import fit_background
from ctxdask.fewshot.crops import crop_example
from ctxdask.fewshot.model import Searcher
from ctxdask.fewshot.summary import summary_of
from ctxdask.fewshot.training import training_steps
from ctxdask.localize.settings import SearchSettings
from ctxdask.metrics.evaluation import evaluate
from ctxdask.metrics.settings import EvaluateSettings
from ctxdask.simulate import LABELS as SIMULATED
from ctxdask.simulate import simulate
from tests.fewshot.scenes import (
    LABELS,
    LOOKS,
    PROJECTION,
    detect_all,
    first_boxes,
    fit,
    make_examples,
    truth_of,
)


def average_precision(fitted, examples, iou=0.5):
    found, rule = detect_all(Searcher(fitted), examples), EvaluateSettings(protocol="voc12", iou=iou)
    return evaluate(truth_of(examples), found, len(examples), 3, rule).labels


def assert_same_model(first, second):
    assert first.info == second.info
    for name in first.parameters:
        np.testing.assert_array_equal(first[name], second[name])


def test_one_box_finds_the_rest(from_one, collection):
    assert average_precision(from_one.fitted, collection)[1] > 0.85
    assert not from_one.calibrated
    assert from_one.fitted.info["trained"] == [1]
    assert "'ant'" in from_one.fitted.info["notes"][0]
    ceilings = from_one.ceilings(summary_of(collection[0].scene)[None])
    assert np.isfinite(ceilings).tolist() == [[False, True, False]]


def test_complete_labels_give_probabilities(from_all, collection):
    assert average_precision(from_all.fitted, collection).min() > 0.9
    assert from_all.calibrated
    expected = detect_all(from_all, collection).score.sum()
    assert expected == pytest.approx(len(truth_of(collection)), rel=0.15)


def test_scores_that_miss_the_limit_are_not_called_probabilities(labelled, collection, monkeypatch):
    monkeypatch.setattr("ctxdask.fewshot.training.MAX_CALIBRATION_ERROR", 0)
    fitted = fit(labelled[:40], collection)
    assert not fitted.info["calibrated"]
    assert "calibration error" in fitted.info["notes"][0]


def test_a_model_is_arrays_and_json_with_consistent_dimensions(from_all):
    json.dumps(from_all.fitted.info, allow_nan=False)
    sizes = {}
    for dims, values, _ in from_all.fitted.parameters.values():
        for dim, size in zip(dims, values.shape, strict=True):
            assert sizes.setdefault(dim, size) == size


@pytest.mark.parametrize("kind", ["rejected", "rival"])
def test_boxes_of_a_look_alike_push_it_down(kind):
    looks = LOOKS.copy()
    looks[1] = looks[0] + 0.17 * looks[1]
    labelled, collection = (make_examples(name, 50, looks=looks) for name in "ab")
    right, wrong = first_boxes(labelled[:20], 0, 3), first_boxes(labelled[20:], 1, 10)
    if kind == "rejected":
        wrong = [replace(e, truth=Boxes.of(e.truth.box, 0, flag=Flag.REJECTED)) for e in wrong]

    def margin(examples):
        searcher, labels = Searcher(fit(examples, collection)), truth_of(collection).label
        opinions = [next(searcher.opinions(e.scene, e.truth.box, [0])) for e in collection]
        scores = np.concatenate([opinion.given.boxes.score for opinion in opinions])
        return np.median(scores[labels == 0]) - np.median(scores[labels == 1])

    assert margin(right + wrong) > 1.25 * margin(right) > 0


def test_loosely_drawn_boxes_are_found_loosely(labelled, collection):
    def loosened(examples):
        return [
            replace(e, truth=replace(e.truth, box=e.truth.box + np.array([-6, -6, 6, 6]))) for e in examples
        ]

    examples = first_boxes(labelled, 0, 10)
    tight, loose = (fit(each, collection) for each in (examples, loosened(examples)))
    assert average_precision(loose, loosened(collection), 0.7)[0] > 0.7
    assert average_precision(tight, loosened(collection), 0.7)[0] < 0.4


def test_the_order_of_images_and_boxes_changes_nothing(labelled, collection, from_all):
    backwards = [replace(example, truth=example.truth[::-1]) for example in labelled[::-1]]
    assert_same_model(fit(backwards, collection[::-1]), from_all.fitted)


def test_a_stored_background_gives_the_same_model_and_steps_can_be_sent(labelled, collection, from_one):
    scenes = [example.scene for example in collection]
    background = fit_background(PROJECTION, scenes, np.stack([summary_of(scene) for scene in scenes]))
    steps = pickle.loads(pickle.dumps(training_steps(None, None, LABELS, PROJECTION, background)))
    training = TrainingSet(tuple(first_boxes(labelled, 1, 1)), LABELS)
    assert_same_model(run_steps(steps, training), from_one.fitted)


@pytest.mark.parametrize("change", ["ignored", "rejected", "low", "outside", "no examples"])
def test_a_label_without_a_usable_box_finds_nothing(labelled, collection, change):
    (example,) = first_boxes(labelled, 0, 1)
    flag = {"ignored": Flag.IGNORED, "rejected": Flag.REJECTED}.get(change, Flag.COUNTED)
    truth = Boxes.of(example.truth.box + 1000 * (change == "outside"), 0, flag=flag)
    examples = [] if change == "no examples" else [replace(example, truth=truth)]
    searcher = Searcher(fit(examples, collection, rule=EvaluateSettings(min_height=99 * (change == "low"))))
    assert not len(searcher.detect(example.scene))
    assert (searcher.ceilings(summary_of(example.scene)[None]) == -np.inf).all()


def test_a_collection_of_one_image_can_be_searched(labelled):
    examples = first_boxes(labelled, 0, 1)
    assert average_precision(fit(examples, []), examples)[0] > 0.4


def test_weights_and_theta_keep_their_meaning(labelled, collection, from_all):
    fixed = fit(labelled, collection, SearchSettings(weights="fixed", theta=0.3))
    assert (fixed["theta"] == 0.3).all()
    assert (fixed["weights"] == fixed["weights"][0]).all()
    assert (from_all.fitted["weights"][0] != from_all.fitted["weights"][1]).all()
    plain = Searcher(fit(first_boxes(labelled, 0, 3), collection, SearchSettings(weights="none")))
    assert plain.fitted.info["report"]["ant"]["weights"] == {"box": 1, "ring": 0, "global": 0}
    assert min(fixed.info["report"]["ant"]["weights"].values()) > 0
    parts = plain.explain(collection[0].scene).parts
    assert parts[:, 0].all()
    assert not parts[:, 1:].any()


@pytest.mark.download
def test_a_box_or_a_crop_finds_generated_cars_with_the_real_network():
    projection, car = pretrained_vocabulary(cells=20), SIMULATED.index("car")
    encoder, images = FeatureEncoder(projection), [simulate(str(number)) for number in range(60)]
    images = [image for image in images if car in image.truth.label][:10]
    examples = [
        Example(Scene(str(n), 320, 240, encoder.encode([image.rgb])[0]), image.truth, Boxes.of())
        for n, image in enumerate(images)
    ]
    (boxed,) = first_boxes(examples, car, 1)
    x0, y0, x1, y1 = boxed.truth.box[0].astype(int)
    crop = crop_example("crop", images[0].rgb[y0:y1, x0:x1], car, lambda rgb, n: encoder.encode([rgb], n)[0])
    for example in (boxed, crop):
        training = TrainingSet((example,), SIMULATED, unlabelled=tuple(e.scene for e in examples))
        fitted = run_steps(training_steps(None, None, SIMULATED, projection), training)
        assert average_precision(fitted, examples[1:])[car] > 0.6
