"""The interval from a sample, against the bootstrap of the whole collection."""

from dataclasses import replace

import numpy as np
import pytest

from ctxdask.core.boxes import Boxes
from ctxdask.metrics import sampled_intervals
from ctxdask.metrics.evaluation import evaluate
from ctxdask.metrics.intervals import gain_interval
from ctxdask.metrics.sampled_intervals import draw_runs, sampled_interval
from ctxdask.metrics.settings import EvaluateSettings
from ctxdask.metrics.spans import Target

RULE = EvaluateSettings(protocol="voc12")


def clips(length):
    return lambda random, n: np.cumsum(random.random(n) < 1 / length)


GROUPS = {
    "independent": lambda random, n: np.arange(n),
    "short clips": clips(5),
    "long clips": clips(100),
    "scattered copies": lambda random, n: random.permutation(n) // 3,
    "a few big groups": lambda random, n: np.arange(n) * 12 // n,
}


def collection(random, groups, label_shares):
    """An object, a box on it and a false box in each image. The images of a group are exact copies."""
    n, image = len(groups), np.arange(len(groups))
    label = random.choice(len(label_shares), n + 1, p=label_shares / label_shares.sum())[groups]
    truth = Boxes.of(np.tile([0, 0, 9, 9], (n, 1)), label, 0, image)
    boxes = Boxes.join([truth, replace(truth, box=truth.box + 20)])
    score, noise = random.normal(size=(2, 2, n + 1))[:, :, groups]
    before, after = score + np.array([[1], [0]]), score + noise / 2 + np.array([[1.5], [0]])
    return truth, replace(boxes, score=before.ravel()), replace(boxes, score=after.ravel())


def intervals(kind, n_images, label_shares, seeds):
    """The whole bootstrap's interval, and one from each seed's sample."""
    random = np.random.default_rng(0)
    groups, size = GROUPS[kind](random, n_images), (n_images, len(label_shares), RULE)
    truth, before, after = tables = collection(random, groups, label_shares)
    gains = evaluate(truth, after, *size).labels - evaluate(truth, before, *size).labels
    sampled = []
    for seed in seeds:
        runs = draw_runs(n_images, 3 * n_images, seed)
        held = runs.holds(np.arange(n_images))
        number = (np.cumsum(held) - 1).astype(np.int32)
        own = [replace(boxes, image=number[boxes.image])[held[boxes.image]] for boxes in tables]
        run = np.flatnonzero(held) // runs.length
        sampled.append(sampled_interval(Target.of(truth, *size), gains, *own, groups[held], run, seed)[0])
    return gain_interval(*tables, *size, draws=400, groups=groups), sampled


@pytest.mark.parametrize(
    ("kind", "widest"), list(zip(GROUPS, [1.2, 1.5, 2.5, 1.3, 1.3], strict=True))
)  # fmt: skip
def test_it_is_not_narrower_than_the_whole_bootstrap(kind, widest, monkeypatch):
    monkeypatch.setattr(sampled_intervals, "MOST_IMAGES", 2000)
    whole, sampled = intervals(kind, 20_000, np.ones(2), range(3))
    assert 0.85 < np.mean([np.ptp(each.mean) for each in sampled]) / np.ptp(whole.mean) < widest


def test_rare_labels_have_no_interval_but_widen_that_of_the_mean(monkeypatch):
    monkeypatch.setattr(sampled_intervals, "MOST_IMAGES", 1000)
    whole, (sampled,) = intervals("independent", 20_000, np.r_[200, 200, np.ones(10)], [0])
    assert np.isfinite(sampled.labels[:, 0]).tolist() == [True] * 2 + [False] * 10
    assert 0.8 < np.ptp(sampled.mean) / np.ptp(whole.mean) < 1.3


def test_a_sample_is_bounded_in_images_and_in_boxes():
    for n_images, n_boxes in [(20_001, 0), (10**8, 10**9), (5000, 10**7)]:
        runs = draw_runs(n_images, n_boxes, 0)
        size = len(set(runs.numbers)) * runs.length
        assert 0.95 < max(size / 20_000, size * n_boxes / n_images / 600_000) <= 1
    assert len(runs.first(np.full(len(runs.numbers), 250_000)).numbers) == 2
    assert draw_runs(20_000, 600_000, 0).holds(np.arange(20_000)).all()
