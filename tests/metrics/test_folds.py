from dataclasses import replace

import numpy as np
import pytest

from ctxdask.core.boxes import Boxes
from ctxdask.core.random import stable_hash
from ctxdask.metrics.folds import deal, halves, units_of
from ctxdask.metrics.intervals import gain_interval
from ctxdask.metrics.settings import EvaluateSettings
from tests.rescoring.streets import streets, tables

NAMES = [f"{number:03}" for number in range(100)]


def test_single_images_are_dealt_in_turn_and_halved_by_name():
    order = np.random.default_rng(0).permutation(100).tolist()
    np.testing.assert_array_equal(deal(np.arange(100), order, 5), np.argsort(order) % 5)
    assert halves(NAMES, np.arange(100), 3).tolist() == [stable_hash(3, "half", name) % 2 for name in NAMES]


@pytest.mark.parametrize("sizes", [[10] * 10, [40, 35, 25], [45] + [1] * 55], ids=len)
def test_a_group_stays_in_one_fold_and_one_half(sizes):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    folds, half = deal(units_of(groups).first, range(100), 5), halves(NAMES, groups, 0)
    assert len(set(zip(groups, folds, half, strict=True))) == len(sizes)
    assert (len(set(folds)), len(set(half))) == (min(len(sizes), 5), 2)


def test_one_camera_is_cut_into_runs_and_the_note_says_what_that_means():
    units = units_of(np.zeros(100, int))
    assert units.first.tolist() == (np.arange(100) // 10 * 10).tolist()
    assert "same scenes" in units.note
    assert halves(NAMES, np.zeros(100, int), 0).sum() == 50
    assert "only 4 scenes" in units_of(np.arange(100) % 4).note
    assert units_of(np.arange(100) // 2).note is units_of(np.arange(2)).note is None


@pytest.mark.parametrize("protocol", ["voc12", "fppi"])
def test_copies_of_the_images_do_not_narrow_the_interval(protocol):
    rule, examples = EvaluateSettings(protocol=protocol), streets(range(20))
    truth, found = tables(examples)
    once = gain_interval(truth, None, found, 20, 2, rule).mean
    # Only the even image numbers are scored, so `groups` must be read by number.
    truth, found = tables([each for each in examples for _ in range(8)])
    truth, found = (replace(boxes, image=2 * boxes.image) for boxes in (truth, found))
    grouped = gain_interval(truth, None, found, 160, 2, rule, groups=np.arange(320) // 16).mean
    assert grouped == pytest.approx(once, abs=0.01)
    assert np.ptp(gain_interval(truth, None, found, 160, 2, rule).mean) < np.ptp(once) / 2
    assert np.isnan(gain_interval(Boxes.of(), None, Boxes.of(), 0, 1, rule, groups=np.zeros(0, int)).mean[0])
