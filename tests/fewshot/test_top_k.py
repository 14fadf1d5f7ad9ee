from dataclasses import replace

import numpy as np
import pytest

from ctxdask.core.boxes import Boxes
from ctxdask.fewshot.summary import summary_of
from ctxdask.fewshot.top_k import top_boxes
from tests.fewshot.scenes import assert_same_boxes, detect_all


def plain_top(boxes, labels, top):
    ranked = boxes[boxes.ranking()]
    return Boxes.join([ranked[ranked.label == label][:top] for label in range(labels)])


@pytest.mark.parametrize("seed", range(60))
def test_it_equals_ranking_every_box_with_many_ties(seed):
    rng = np.random.default_rng(seed)
    images, labels, count = rng.integers(1, 40), rng.integers(1, 4), rng.integers(0, 150)
    ceilings = rng.choice([-np.inf, 0, 1, 2, 3, np.inf], (images, labels))
    image, label = rng.integers(images, size=count), rng.integers(labels, size=count)
    scores = np.minimum(rng.integers(0, 5, count), ceilings[image, label])
    boxes = Boxes.of(rng.integers(0, 3, (count, 4)), label, scores, image)[scores > -np.inf]
    asked = np.zeros(ceilings.shape, int)

    def open_images(positions, wanted):
        asked[positions] += wanted
        now = np.zeros(ceilings.shape, bool)
        now[positions] = wanted
        return boxes[now[boxes.image, boxes.label]]

    top = int(rng.integers(1, 20))
    found, opened = top_boxes(ceilings, open_images, top, batch=int(rng.integers(1, 9)))
    assert_same_boxes(found, plain_top(boxes, labels, top))
    assert asked.max() <= 1
    assert opened == asked.any(axis=1).sum()
    everything, opened = top_boxes(ceilings, open_images, top, exhaustive=True)
    assert_same_boxes(everything, found)
    assert opened == (ceilings > -np.inf).any(axis=1).sum()


def test_an_empty_collection_gives_nothing():
    found, opened = top_boxes(np.empty((0, 2)), None, 5)
    assert (len(found), opened) == (0, 0)


@pytest.mark.parametrize("top", [1, 4, 1000])
def test_a_real_search_equals_opening_every_image(searcher, collection, top):
    collection = collection + collection[:10]  # copies tie
    ceilings = searcher.ceilings(np.stack([summary_of(example.scene) for example in collection]))

    def open_images(positions, wanted):
        pairs = zip(positions, wanted, strict=True)
        tables = [searcher.detect(collection[n].scene, np.flatnonzero(labels)) for n, labels in pairs]
        found = Boxes.join(tables, number_images=True)
        return replace(found, image=positions[found.image])

    found, opened = top_boxes(ceilings, open_images, top, batch=2)
    assert_same_boxes(found, plain_top(detect_all(searcher, collection), 3, top))
    assert opened < len(collection) or top > 1
