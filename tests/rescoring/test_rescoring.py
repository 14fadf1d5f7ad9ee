import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from ctxdask.core.boxes import Boxes, Flag
from ctxdask.core.errors import InputError
from ctxdask.core.scene import Scene
from ctxdask.metrics.calibration import calibration
from ctxdask.metrics.matching import match
from ctxdask.rescoring import training_data
from ctxdask.rescoring.leakage import shift_warning
from ctxdask.rescoring.model import Rescorer
from ctxdask.rescoring.settings import RescoreSettings
from ctxdask.rescoring.training import training_steps
from ctxdask.rescoring.validation import best_f1_thresholds
from tests.rescoring.streets import (
    LABELS,
    RULE,
    gain,
    noise_layers,
    rescored,
    streets,
    tables,
    train,
    with_scores,
)

TRAIN, NEW = streets(range(40)), streets(range(100, 200))
QUICK = {"cues": ["viewpoint", "overlap"]}
FUSIONS = ["auto", "kde", "independent", "product"]


@pytest.fixture(scope="module")
def fitted():
    return train(TRAIN)


def test_the_defaults_gain_on_new_images_about_what_the_report_says(fitted):
    report = fitted.info["report"]
    assert gain(fitted, NEW) > 0.25
    assert report["interval"][0] < report["gain"] < report["interval"][1]
    assert abs(report["gain"] - gain(fitted, NEW)) < 0.1
    assert report["cues"]["viewpoint"] > 0.1 > abs(report["cues"]["overlap"])
    assert (report["fusion"], report["kept"], fitted.info["notes"]) == ("auto", [], [])


def test_scores_are_probabilities(fitted):
    truth, found = tables(NEW)
    scores = rescored(fitted, NEW)
    assert Rescorer(fitted).calibrated
    assert calibration(scores, match(truth, replace(found, score=scores), RULE), bins=4).error < 0.05


def test_the_model_is_numbers_and_strict_json_with_one_size_per_dimension(fitted):
    json.dumps(fitted.info, allow_nan=False)
    sizes = {}
    for dims, values, _ in fitted.parameters.values():
        assert values.dtype.kind in "fiu"
        for dim, size in zip(dims, values.shape, strict=True):
            assert sizes.setdefault(dim, size) == size


def test_steps_can_be_sent_to_workers_and_follow_what_they_need():
    steps = pickle.loads(pickle.dumps(training_steps(RescoreSettings(features="dinov2"), RULE, LABELS)))
    for position, step in enumerate(steps):
        assert set(step.dependencies) <= {earlier.key for earlier in steps[:position]}


@pytest.mark.parametrize("fusion", FUSIONS)
def test_parts_add_up_and_row_order_does_not_matter(fusion):
    fitted = train(TRAIN, preset="paper", fusion=fusion, votes="both", cues=["geometry", "cooccurrence"])
    model, example = Rescorer(fitted), NEW[0]
    scores, parts = model.rescore(example.scene, example.detections)
    assert model.parts == ("detector", "geometry", "cooccurrence")
    assert np.all(np.ptp(parts, axis=0) > 0)
    implied = (np.exp if fusion == "product" else expit)(parts.sum(axis=1))
    np.testing.assert_allclose(implied, scores, rtol=1e-3, atol=1e-8)
    order = np.random.default_rng(0).permutation(len(scores))
    np.testing.assert_array_equal(model.rescore(example.scene, example.detections[order])[0], scores[order])
    assert gain(fitted, NEW) > 0.05
    blind = model.without_image(tables(NEW)[1])
    assert 0.5 < blind.mean() / rescored(fitted, NEW).mean() < 2


@pytest.mark.parametrize("change", [lambda s: 1 / (1 + np.exp(-3 * s)), lambda s: 100 * s - 5000])
def test_the_scale_of_the_scores_does_not_matter(change):
    plain = rescored(train(TRAIN, **QUICK), NEW)
    changed = rescored(train(with_scores(TRAIN, change), **QUICK), with_scores(NEW, change))
    assert np.abs(plain - changed).mean() < 0.003


def test_without_context_the_detectors_order_is_kept_and_said_to_be():
    fitted, new = train(streets(range(40), context=False)), streets(range(100, 120), context=False)
    assert fitted.info["report"]["fusion"] == "detector"
    assert "kept for 'person', 'bird': cross-validation" in fitted.info["notes"][0]
    new = with_scores(new, lambda scores: scores * 50)  # far outside the training range
    found, scores = tables(new)[1], rescored(fitted, new)
    for label in range(2):
        assert np.all(
            np.diff(scores[found.label == label][np.argsort(found.score[found.label == label])]) > 0
        )


def test_a_label_that_the_detector_already_ranks_perfectly_keeps_its_order():
    birds = np.isin(np.arange(20), [3, 4])
    assert train(with_scores(TRAIN, lambda s: s + 10 * birds), **QUICK).info["report"]["kept"] == ["bird"]


def test_a_higher_cut_off_at_apply_time_does_no_harm(fitted):
    assert gain(fitted, [replace(e, detections=e.detections[e.detections.score > 1]) for e in NEW]) > 0


@pytest.mark.parametrize("fusion", FUSIONS)
def test_labels_with_one_example_no_truth_or_no_detections(fusion):
    labels, first = (*LABELS, "once", "never", "missed", "absent"), TRAIN[0]
    box = [[5, 5, 50, 50]] * 2
    odd = replace(
        first,
        truth=Boxes.join([first.truth, Boxes.of(box, [2, 4])]),
        detections=Boxes.join([first.detections, Boxes.of(box, [2, 3], 1.0)]),
    )
    fitted = train([odd, *TRAIN[1:20]], labels, fusion=fusion)
    assert "'once', 'never', 'missed', 'absent': there are too few" in fitted.info["notes"][0]
    for label in range(2, 6):
        found = replace(NEW[0].detections, label=np.full(20, label, np.int32))
        scores = Rescorer(fitted).rescore(NEW[0].scene, found)[0]
        np.testing.assert_array_equal(np.argsort(scores), np.argsort(found.score))


@pytest.mark.parametrize("fusion", FUSIONS)
@pytest.mark.parametrize(
    "examples",
    [
        TRAIN[:1],
        [replace(e, truth=Boxes.of()) for e in TRAIN[:6]],
        [replace(e, detections=e.detections[:5]) for e in TRAIN[:6]],
        [TRAIN[0], *(replace(e, detections=Boxes.of()) for e in TRAIN[1:6])],
        with_scores(TRAIN[:6], np.ones_like),
    ],
    ids=["one image", "no objects", "no mistakes", "one image with detections", "equal scores"],
)
def test_meagre_training_sets_give_a_model(examples, fusion):
    fitted = train(examples, fusion=fusion)
    json.dumps(fitted.info, allow_nan=False)
    assert np.isfinite(rescored(fitted, NEW[:2])).all()


def test_an_image_without_boxes_and_a_crowded_one(fitted):
    model = Rescorer(fitted)
    assert model.rescore(NEW[0].scene, Boxes.of())[1].shape == (0, len(model.parts))
    assert np.isfinite(model.rescore(NEW[0].scene, tables(NEW)[1])[0]).all()


def test_priors_need_no_detector():
    fitted = train([replace(e, detections=Boxes.of()) for e in TRAIN])
    model, scene = Rescorer(fitted), NEW[0].scene
    assert "only the context priors" in fitted.info["notes"][0]
    people, birds = model.prior(scene, 0), model.prior(scene, 1)
    assert people.shape == (6, 15, 20)
    assert people[3, 9:13].mean() > people[3, :3].mean()
    assert birds[3, 9:13].mean() < birds[3, :3].mean()
    height = model.prior_heights(0, scene)[3]
    assert height == pytest.approx(26, abs=3)
    np.testing.assert_allclose(
        model.prior(scene, 0, 2.5 * height), people[0] / 4 + people[1] * 0.75, atol=1e-6
    )
    assert model.prior(Scene("dot", 1, 1, noise_layers(np.random.default_rng(0), (1, 1))), 0).shape == (
        6,
        1,
        1,
    )
    with pytest.raises(InputError, match="only context priors"):
        model.rescore(scene, NEW[0].detections)


def test_a_model_without_map_cues_has_no_prior():
    with pytest.raises(InputError, match="needs one of the cues"):
        Rescorer(train(TRAIN[:5], **QUICK)).prior(NEW[0].scene, 0)


def test_partial_labels_need_verdicts_of_no():
    partial = [replace(e, complete=False) for e in TRAIN]
    with pytest.raises(InputError, match="no detection is known to be false"):
        train(partial, **QUICK)
    rejected = [Boxes.of(e.detections.box[5:12], e.detections.label[5:12], flag=Flag.REJECTED) for e in TRAIN]
    fitted = train(
        [replace(e, truth=Boxes.join([e.truth, no])) for e, no in zip(partial, rejected, strict=True)]
    )
    assert gain(fitted, NEW) > 0.2
    assert not Rescorer(fitted).calibrated


def test_the_cap_on_detections_takes_from_the_crowded_images(monkeypatch):
    monkeypatch.setattr(training_data, "MAX_DETECTIONS", 50)
    assert training_data._even_share([2, 100, 8, 30]) == 20
    assert training_data._even_share([2, 8, 30]) == 30


def test_best_f1_thresholds_against_trying_every_score():
    random = np.random.default_rng(0)
    scores = random.random(300).round(2)
    outcome = (random.random(300) < scores).astype(int)

    def f1(threshold):
        return outcome[scores >= threshold].sum() / ((scores >= threshold).sum() + 200)

    boxes = Boxes.of([[0, 0, 9, 9]] * 300, 0, scores, np.arange(300))
    missed = Boxes.of([[20, 20, 30, 30]] * (200 - outcome.sum()))
    best = best_f1_thresholds(Boxes.join([boxes[outcome == 1], missed]), boxes, RULE, 2)
    assert (f1(best[0]), best[1]) == (max(map(f1, scores)), 0.5)


def test_a_detector_that_saw_the_training_images_is_noticed(fitted):
    assert shift_warning(fitted, tables(NEW)[1], len(NEW)) is None
    for boost, perfect in (2, False), (6, True):
        seen = train(with_scores(TRAIN, lambda s, by=boost: s + by * (np.arange(20) < 5)), **QUICK)
        assert "held-out" in shift_warning(seen, tables(NEW)[1], len(NEW))
        assert any("nearly perfect" in note for note in seen.info["notes"]) == perfect


def test_settings():
    assert RescoreSettings(preset="paper").layers == ("geometry", "texture")
    assert RescoreSettings(preset="paper", fusion="product").fusion == "product"
    assert "saliency" not in RescoreSettings().layers
    assert set(RescoreSettings().layers) - set(RescoreSettings(features="none").layers) == {
        "patches",
        "gist",
    }
    assert RescoreSettings(features="dinov2", cues=["deep_box"]).cue_names == ("deep_box",)
    with pytest.raises(ValueError, match="did you mean 'cooccurrence'"):
        RescoreSettings(cues=["co-occurence"])
    with pytest.raises(ValueError, match="needs features"):
        RescoreSettings(cues=["deep_box"], features="none")


@pytest.mark.parametrize("fusion", FUSIONS)
def test_no_cues_at_all_gives_the_detector_alone(fusion):
    assert abs(gain(train(TRAIN, cues=[], fusion=fusion), NEW)) < 0.03
