"""What every registered cue must do, and that each sees what it is meant to."""

from dataclasses import replace

import numpy as np
import pytest

from ctxdask.core.boxes import Boxes
from ctxdask.core.fitted import arrays
from ctxdask.core.scene import Scene, TrainingSet
from ctxdask.cues.base import TrainingImage, View
from ctxdask.cues.registry import CUES, CueOptions, cue_type
from ctxdask.rescoring.training_data import match_and_calibrate
from tests.rescoring.streets import LABELS, PROJECTION, RULE, noise_layers, streets

every_cue = pytest.mark.parametrize("name", CUES)


@pytest.fixture(scope="module")
def examples():
    training = TrainingSet(tuple(streets(range(20))), LABELS)
    return match_and_calibrate(RULE, training).training_images(training)


def learn(name, examples, images=True):
    cue = cue_type(name)(CueOptions(projection=PROJECTION), len(LABELS))
    return cue, cue.fit(cue.study(examples, 0), np.full(len(examples), images))


def only_declared(name, view):
    layers = {layer: view.scene.layers[layer] for layer in CUES[name].layers}
    return replace(view, scene=replace(view.scene, layers=layers))


def view_of(scene, boxes, labels=0, log_odds=2.0):
    return View(scene, Boxes.of(boxes, labels), np.full(len(boxes), log_odds), np.ones(len(boxes)))


@every_cue
@pytest.mark.parametrize("images", [True, False], ids=["all images", "no image"])
def test_columns_are_finite_on_odd_images_and_read_only_the_declared_layers(name, images, examples):
    cue, parameters = learn(name, [replace(x, view=only_declared(name, x.view)) for x in examples], images)
    for dims, values, meaning in parameters.values():
        assert (len(dims), np.isfinite(values).all(), bool(meaning)) == (values.ndim, True, True)
    random = np.random.default_rng(0)
    odd_boxes = [[0, 0, 1, 1], [-50, -50, 2e4, 500], [3e4, 3e4, 4e4, 4e4], [0.5, 0.5, 0.5, 0.5], [0, 0, 1, 1]]
    for view in (
        examples[0].view,
        view_of(Scene("dot", 1, 1, noise_layers(random, (80, 80))), odd_boxes[:1]),
        view_of(Scene("strip", 10000, 20, noise_layers(random, (1, 80))), odd_boxes),
        view_of(Scene("pole", 20, 10000, noise_layers(random, (80, 1))), odd_boxes * 30),
    ):
        columns = cue.columns(arrays(parameters), only_declared(name, view))
        assert len(columns) == len(view.detections)
        assert np.isfinite(columns).all()
        assert 0 <= columns[:, : cue.scores].min() <= columns[:, : cue.scores].max() <= 1


@every_cue
def test_the_outcomes_of_left_out_images_do_not_reach_the_model(name, examples):
    images = np.arange(len(examples)) < 15
    changed = [
        x if used else replace(x, outcome=x.outcome[::-1], truth=replace(x.truth, label=1 - x.truth.label))
        for x, used in zip(examples, images, strict=True)
    ]
    first, second = (arrays(learn(name, given, images)[1]) for given in (examples, changed))
    for key in first:
        np.testing.assert_array_equal(first[key], second[key])


@pytest.mark.parametrize("name", ["geometry", "texture", "cooccurrence", "viewpoint", "shape"])
def test_correct_boxes_score_higher_in_images_that_were_left_out(name, examples):
    cue, parameters = learn(name, examples, np.arange(len(examples)) < 14)
    scores = np.concatenate([cue.columns(arrays(parameters), x.view)[:, 0] for x in examples[14:]])
    correct = np.concatenate([x.outcome for x in examples[14:]]) == 1
    assert (scores[correct, None] > scores[~correct]).mean() > 0.6


@pytest.mark.parametrize(
    ("name", "layer", "rows"),
    [
        ("appearance", "edges", np.s_[4:8]),
        ("deep_box", "patches", np.s_[4:8]),
        ("deep_surround", "patches", np.s_[8:9]),
        ("scene", "colour", np.s_[12:]),
        ("deep_scene", "gist", np.s_[:]),
        ("saliency", "saliency", np.s_[4:8]),
    ],
)
def test_a_mark_where_the_cue_looks_is_learned(name, layer, rows):
    random, box, marked = np.random.default_rng(0), [[64, 64, 128, 128]], []
    for number in range(40):
        layers, present = noise_layers(random), number % 2
        layers[layer][rows] += 60 * present
        view = view_of(Scene(str(number), 320, 240, layers), box)
        marked.append(TrainingImage(view, Boxes.of(box * present), np.array([present]), True))
    cue, parameters = learn(name, marked, np.arange(40) < 30)
    scores = [cue.columns(arrays(parameters), x.view)[0, 0] for x in marked[30:]]
    assert min(scores[1::2]) > max(scores[::2])


def test_labels_learns_that_one_label_makes_another_likely(examples):
    boxes, scene = [[0, 0, 9, 9], [50, 50, 60, 60]], examples[0].view.scene
    together, alone = view_of(scene, boxes, [0, 1], 0.0), view_of(scene, boxes[:1], 0, 0.0)
    pair = [
        TrainingImage(together, Boxes.of(), np.array([1, 1]), True),
        TrainingImage(alone, Boxes.of(), np.array([0]), True),
    ]
    cue, parameters = learn("labels", pair * 20)
    assert (
        cue.columns(arrays(parameters), together)[0, 0] > 0.5 > cue.columns(arrays(parameters), alone)[0, 0]
    )


def test_overlap_marks_only_a_weaker_repeat_of_the_same_label(examples):
    view = view_of(examples[0].view.scene, [[0, 0, 10, 10], [0, 0, 10, 8], [0, 0, 10, 10]], [0, 0, 1], 0.0)
    np.testing.assert_allclose(learn("overlap", examples)[0].columns({}, view)[:, 0], [1, 1 - 0.5 * 0.8, 1])


def test_pairs_past_the_cap_are_thinned_evenly(examples, monkeypatch):
    whole = learn("cooccurrence", examples)[1]["density"].values
    monkeypatch.setattr("ctxdask.cues.cooccurrence.MAX_OFFSETS", 200)  # of 400
    cue, parameters = learn("cooccurrence", examples)
    assert 160 < sum(len(offsets) for offsets, _, _ in cue.study(examples, 0)) < 240
    assert np.corrcoef(whole.ravel(), parameters["density"].values.ravel())[0, 1] > 0.9
