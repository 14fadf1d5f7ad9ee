import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from ctxdask.core.boxes import pairwise_iou
from ctxdask.core.errors import InputError
from ctxdask.fewshot.linear import sigmoid
from ctxdask.fewshot.model import Searcher
from ctxdask.fewshot.network import WEIGHTS
from ctxdask.fewshot.proposals import MAX_IOU
from ctxdask.fewshot.summary import summary_of
from tests.fewshot.scenes import assert_same_boxes, make_example, make_examples


def test_no_box_exceeds_the_ceiling_even_with_another_images_summary(searcher, collection):
    rng, bound = np.random.default_rng(0), 0
    for example, other in zip(collection[:12], collection[::3], strict=False):
        summary = summary_of(other.scene)
        scene = replace(example.scene, layers={**example.scene.layers, "summary": summary})
        ceilings = searcher.ceilings(summary[None])[0]
        given = np.vstack(
            [example.truth.box, np.sort(rng.uniform(-20, 200, (20, 2, 2)), axis=1).reshape(-1, 4)]
        )
        for opinion in searcher.opinions(scene, given):
            scores = np.append(opinion.given.boxes.score, opinion.found.boxes.score)
            assert (scores <= ceilings[opinion.label]).all()
            bound += np.isclose(scores.max(), ceilings[opinion.label])
    assert bound


def test_the_three_parts_sum_to_the_score(searcher, collection):
    boxes, parts, _ = searcher.explain(collection[0].scene)
    total = parts.sum(axis=1)
    assert len(boxes)
    np.testing.assert_allclose(sigmoid(total) if searcher.calibrated else total, boxes.score, atol=1e-9)


def test_a_label_does_not_depend_on_other_labels_threads_or_per_image(from_all, collection):
    scenes = [example.scene for example in collection[:8]]
    with ThreadPoolExecutor(2) as pool:
        for scene, every in zip(scenes, pool.map(from_all.detect, scenes), strict=True):
            assert_same_boxes(from_all.detect(scene, [1], per_image=2), every[every.label == 1][:2])


def test_judged_boxes_are_not_found_again_and_use_up_no_place(from_all):
    scene = make_example("crowd", (30, 40), 60).scene
    first = from_all.detect(scene, [0], per_image=3)
    again = from_all.detect(scene, [0], per_image=2, judged=first[:1])
    assert_same_boxes(again, first[1:])
    assert pairwise_iou(again.box, first.box[:1]).max() <= MAX_IOU
    elsewhere = replace(first, label=first.label + 1)
    assert_same_boxes(from_all.detect(scene, [0], per_image=3, judged=elsewhere), first)


def test_each_object_of_a_crowd_gets_a_box(from_all):
    example = make_example("crowd", (40, 40), 300)
    found = from_all.detect(example.scene)
    same = example.truth.label[:, None] == found.label
    assert len(example.truth) > 30
    assert ((pairwise_iou(example.truth.box, found.box) * same).max(axis=1) > 0.5).mean() > 0.9


def test_given_boxes_score_best_under_their_own_label_and_are_mended(from_all, collection):
    gains = []
    for example in collection[:10]:
        truth = example.truth
        scores = [each.given.boxes.score for each in from_all.opinions(example.scene, truth.box)]
        np.testing.assert_array_equal(np.argmax(scores, axis=0), truth.label)
        moved = truth.box + np.array([6, 0, 6, 0])
        for opinion in from_all.opinions(example.scene, moved):
            before, after = (pairwise_iou(boxes, truth.box).diagonal() for boxes in (moved, opinion.mended))
            gains.extend((after - before)[truth.label == opinion.label])
    assert np.mean(gains) > 0.05


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (40, 1), (2, 3), (7, 9), (70, 90)])
def test_any_grid_gives_boxes_within_the_image(from_all, shape):
    scene = make_examples("odd", 1, shape=shape)[0].scene
    found = from_all.detect(scene)
    assert np.isfinite(found.score).all()
    assert (found.box[:, 2:] > found.box[:, :2]).all()
    assert ((found.box >= 0) & (found.box <= (scene.width, scene.height) * 2)).all()


def test_a_model_of_another_shipped_network_is_refused(from_one):
    with pytest.raises(InputError, match="boxes-0"):
        Searcher(replace(from_one.fitted, info={**from_one.fitted.info, "box_network": "boxes-0"}))


def test_the_shipped_weights_are_small():
    assert 0 < sum(path.stat().st_size for path in WEIGHTS.parent.iterdir()) < 3e6


def test_a_query_imports_nothing_heavy():
    code = """if True:
        import sys
        from ctxdask.fewshot import crops, model, top_k
        from tests.fewshot.scenes import first_boxes, fit, make_examples
        examples = make_examples("a", 9)
        assert len(model.Searcher(fit(first_boxes(examples, 0, 2), examples)).detect(examples[0].scene))
        assert not {"numba", "scipy", "sklearn", "torch", "cv2", "pydantic", "pandas"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], check=True)
