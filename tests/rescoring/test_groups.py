from dataclasses import replace

import numpy as np
import pytest

from ctxdask.core.scene import TrainingSet
from ctxdask.maps.duplicates import SIGNATURE_SHAPE
from ctxdask.rescoring.leakage import detector_profile
from ctxdask.rescoring.selection import improved_in_other_folds, labels_improved
from ctxdask.rescoring.training_data import match_and_calibrate
from tests.rescoring.streets import LABELS, RULE, gain, streets, train


def frames(examples, count, known_by):
    copies = []
    for number, example in enumerate(examples):
        signature = np.random.default_rng(number).integers(1, 256, SIGNATURE_SHAPE, np.uint8)
        layers = {**example.scene.layers, **({"signature": signature} if known_by == "pixels" else {})}
        for frame in range(count):
            scene = replace(example.scene, name=f"{example.scene.name}_{frame}", layers=layers)
            copies.append(replace(example, scene=scene, group=str(number) if known_by == "name" else ""))
    return copies


@pytest.mark.parametrize("known_by", ["pixels", "name", "nothing"])
def test_frames_of_clips_without_context_gain_only_if_they_are_not_known_as_such(known_by):
    fitted = train(frames(streets(range(12), context=False), 6, known_by), cues=["texture", "appearance"])
    report = fitted.info["report"]
    if known_by == "nothing":
        assert report["gain"] > 0.15
    else:
        assert (report["groups"], report["gain"]) == (12, pytest.approx(0, abs=0.03))


@pytest.mark.parametrize(("cameras", "note"), [(1, "same scenes"), (2, "same scenes"), (3, "only 3 scenes")])
def test_a_few_cameras_still_train_and_say_what_the_figure_means(cameras, note):
    examples = [replace(each, group=str(n % cameras)) for n, each in enumerate(streets(range(40)))]
    fitted = train(examples, cues=["viewpoint"])
    assert gain(fitted, streets(range(100, 140))) > 0.1
    assert note in fitted.info["notes"][0]


def test_a_label_that_gains_in_one_fold_alone_does_not_count_there():
    ground = match_and_calibrate(RULE, TrainingSet(tuple(streets(range(40))), LABELS))
    found, fold = ground.detections, ground.fold[ground.detections.image]
    log_odds = ground.log_odds + (4.0 * ground.outcome - 2) * ((found.label == 0) | (fold == 0))
    assert labels_improved(ground, log_odds, RULE, 2).all()
    np.testing.assert_array_equal(
        improved_in_other_folds(ground, log_odds, RULE, 2), (found.label == 0) | (fold != 0)
    )


def test_copies_do_not_shrink_the_errors_of_the_detectors_habits():
    def errors(known_by):
        ground = match_and_calibrate(
            RULE, TrainingSet(tuple(frames(streets(range(20)), 9, known_by)), LABELS)
        )
        return np.array(detector_profile(ground, RULE)["habits"][1])

    np.testing.assert_allclose(errors("pixels"), 3 * errors("nothing"))
