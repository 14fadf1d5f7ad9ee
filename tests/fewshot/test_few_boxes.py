from dataclasses import replace

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.scene import Example, Scene
from ctxdask.fewshot.background import Background, fit_background
from ctxdask.fewshot.crops import adapt_crop
from ctxdask.fewshot.model import Searcher
from ctxdask.fewshot.score import CUES, DEFAULT_WEIGHTS
from ctxdask.fewshot.summary import summary_of
from ctxdask.localize.settings import SearchSettings
from tests.fewshot.scenes import CHANNELS, LOOKS, PROJECTION, first_boxes, fit


def test_objects_that_the_summaries_miss_are_not_held_down_by_the_ceiling(labelled, collection):
    without = [example for example in labelled if 1 not in example.truth.label]

    def missed(example):
        layers = {**example.scene.layers, "summary": summary_of(without[0].scene)}
        return replace(example, scene=replace(example.scene, layers=layers))

    searcher = Searcher(fit(map(missed, first_boxes(labelled, 1, 10)), without))
    lowered = []
    for example in collection:
        if 1 in example.truth.label:
            boxes, _, cues = searcher.explain(missed(example).scene)
            lowered.append(cues[0] @ searcher.models[1].weights - boxes.score[0])
    assert np.mean(lowered) < 0.1


def test_a_box_that_is_more_like_a_rival_scores_less(labelled, collection):
    examples = first_boxes(labelled[:30], 0, 3) + first_boxes(labelled[30:], 1, 3)
    own, other = (model.appearance for model in Searcher(fit(examples, collection)).models.values())
    vectors = np.stack([own.prototype, other.prototype])
    losses = (own._replace(rivals=own.rivals[:0]).likeness(vectors) - own.likeness(vectors)).sum(axis=1)
    assert losses[0] == 0
    assert losses[1] > 0.3


def test_a_steady_size_counts_for_more_unless_the_weights_are_fixed(labelled, collection):
    examples, shape = first_boxes(labelled, 1, 10), CUES.index("shape")
    assert fit(examples, collection)["weights"][0, shape] > 1.5 * DEFAULT_WEIGHTS[shape]
    fixed = fit(examples, collection, SearchSettings(weights="fixed"))
    np.testing.assert_array_equal(fixed["weights"][0], DEFAULT_WEIGHTS)


def test_a_crop_loses_what_the_collection_lacks_and_a_box_loses_nothing(collection):
    background = Background(fit_background(PROJECTION, [example.scene for example in collection]))
    foreign = 100 * np.linalg.svd(LOOKS)[2][-1]  # at right angles to every look
    layers = {"patches": np.tile(LOOKS[1] + foreign, (3, 3, 1))}
    crop = Example(Scene("crop", 30, 30, layers), Boxes.of([0, 0, 30, 30], 1), Boxes.of(), complete=False)
    cell = adapt_crop(crop, background, np.ones(CHANNELS)).scene.layers["patches"][0, 0]
    assert np.linalg.norm(cell - LOOKS[1]) < 50
    boxed = replace(crop, truth=Boxes.of([0, 0, 20, 20], 1))
    assert adapt_crop(boxed, background, np.ones(CHANNELS)) is boxed
