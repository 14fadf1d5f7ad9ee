import json
import pickle
from dataclasses import replace

import numpy as np
import pytest

from ctxdask.core.boxes import Boxes, Flag
from ctxdask.localize.model import ExactSearcher
from ctxdask.localize.settings import SearchSettings
from ctxdask.localize.training import training_steps
from ctxdask.metrics.evaluation import evaluate
from ctxdask.metrics.matching import match
from tests.localize.grids import LABELS, RULE, example, examples, train

KNOWN, NEW = examples("t", 40), examples("n", 40)
SCENES, TRUTH = [each.scene for each in NEW], Boxes.join([each.truth for each in NEW], number_images=True)
MODELS = [{}, {"preset": "paper"}, {"preset": "paper", "features": "dinov2"}]


def finds(fitted):
    return ExactSearcher(fitted).search(SCENES, per_image=2)[0]


def average_precision(fitted):
    return evaluate(TRUTH, finds(fitted), len(NEW), 2, RULE).mean


def only(each, rows, **changes):
    return replace(each, truth=each.truth[rows], **changes)


# Random negatives teach little about a box's edges, least of all where the background averages to 0.
@pytest.mark.parametrize(("settings", "least"), list(zip(MODELS, [0.9, 0.5, 0.1], strict=True)), ids=str)
def test_planted_objects_are_found_by_a_model_of_arrays_and_json(settings, least):
    fitted = train(KNOWN, **settings | {"theta": (0.2, 0.5)})
    assert average_precision(fitted) > least
    info, sizes = json.loads(json.dumps(fitted.info, allow_nan=False)), {}
    for report in info["report"].values():
        assert report["theta"] in (0.2, 0.5)
        assert sum(report["weights"].values()) == pytest.approx(1)
    for dims, values, _ in fitted.parameters.values():
        assert all(sizes.setdefault(dim, size) == size for dim, size in zip(dims, values.shape, strict=True))
    assert not ExactSearcher(fitted).calibrated


def test_scores_add_up_to_the_number_of_right_boxes():
    found = finds(train(KNOWN))
    right = match(TRUTH, found, RULE) == 1
    assert found.score.sum() == pytest.approx(right.sum(), rel=0.15)
    assert np.square(found.score - right).mean() < 0.05


@pytest.mark.parametrize("preset", [None, "paper"])
@pytest.mark.parametrize(("weights", "expected"), [("none", [1, 0, 0]), ("fixed", [1 / 3] * 3)])
def test_kernel_weights_can_be_imposed(preset, weights, expected):
    for report in train(KNOWN[:16], preset=preset, weights=weights).info["report"].values():
        assert list(report["weights"].values()) == pytest.approx(expected, abs=1e-5)


def test_a_few_partial_labels_suffice_and_give_no_probabilities():
    seeds = [only(each, slice(1), complete=False) for each in KNOWN if len(each.truth)][:12]
    fitted = train(seeds, SCENES)
    assert average_precision(fitted) > 0.8
    assert not ExactSearcher(fitted).calibrated


@pytest.mark.parametrize("settings", MODELS[:2], ids=str)
class TestThinTruth:
    def test_one_box_trains_its_label_and_the_other_is_noted(self, settings):
        lone = only(next(each for each in KNOWN if 1 in each.truth.label[:1]), slice(1))
        fitted = train([lone], **settings)
        found = finds(fitted)
        assert set(found.label) == {1}
        assert np.isfinite(found.score).all()
        assert "'disc'" in fitted.info["notes"][0]

    def test_boxes_that_do_not_count_teach_nothing(self, settings):
        flags = [Flag.IGNORED, Flag.CROWD, Flag.REJECTED]
        flagged = [
            replace(each, truth=Boxes.of(each.truth.box, each.truth.label, flag=flags[number % 3]))
            for number, each in enumerate(KNOWN[:9])
        ]
        too_small = train(KNOWN[:9], eval_settings=RULE.model_copy(update={"min_height": 100}), **settings)
        assert not len(finds(train(flagged, **settings)))
        assert not len(finds(too_small))
        assert not len(finds(train([only(each, slice(0)) for each in KNOWN[:3]], **settings)))

    def test_degenerate_images_and_boxes_give_a_result(self, settings):
        boxes = Boxes.of(
            [[0, 0, 10, 10], [2, 2, 2.1, 2.1], [-50, -50, 5, 5], [900, 900, 950, 950]], [0, 1, 1, 0]
        )
        odd = [replace(example(f"o{shape}", shape), truth=boxes) for shape in [(1, 1), (1, 30), (2, 1)]]
        found = finds(train(odd, **settings))
        assert len(found)
        assert np.isfinite(found.score).all()


@pytest.mark.parametrize("settings", MODELS[:3], ids=str)
def test_steps_can_be_sent_to_workers_and_repeat_exactly(settings):
    assert (
        pickle.loads(
            pickle.dumps(training_steps(SearchSettings(**{"features": "sift"} | settings), RULE, LABELS))
        )[-1].key
        == "model"
    )
    first, second = train(KNOWN[:8], **settings), train(KNOWN[:8], **settings)
    for name in first.parameters:
        np.testing.assert_array_equal(first[name], second[name])
