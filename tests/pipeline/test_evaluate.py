"""Evaluating in partitions, against one process that holds every box."""

import json
from dataclasses import dataclass, replace

import numpy as np
import pytest
import xarray as xr
from scipy.special import expit

from ctxdask.core.boxes import Boxes
from ctxdask.core.scene import SIGNATURE
from ctxdask.execution import partitioned
from ctxdask.execution.partitioned import Partitioned, in_this_process
from ctxdask.execution.scratch import Scratch
from ctxdask.fs import Location
from ctxdask.maps.duplicates import SIGNATURE_SHAPE, duplicate_groups
from ctxdask.metrics import sampled_intervals
from ctxdask.metrics.comparison import Scorer
from ctxdask.metrics.evaluation import evaluate
from ctxdask.metrics.settings import EvaluateSettings
from ctxdask.pipeline import scoring
from ctxdask.pipeline.curves import read_curves
from ctxdask.pipeline.plan import group_names
from ctxdask.pipeline.scoring import Scoring
from ctxdask.store.root import Store
from ctxdask.store.schema import FOUND, RESCORED, WHOLE
from tests.released import unpack

PROTOCOLS = ["coco", "voc07", "voc12", "fppi", "localization"]
LABELS, IMAGES, CLIP = ["a", "b", "c", "no truth"], 60, r"^(\d)[0-2]"
IDS = {
    "none": lambda n: None,
    "numbers": lambda n: n * 37 % 61 - 9,
    "mixed": lambda n: f"x{n % 7}" if n == 30 else n * 37 % 61,
    "one missing": lambda n: None if n == 30 else 99 - n,
}


@dataclass
class Block:
    """Some images of a `Collection`, as a task reads them. The last slot is no longer live."""

    number: int
    images: np.ndarray
    of: "Collection"

    def __post_init__(self):
        self.names = self.of.names[self.images].tolist()
        self.live = self.usable = list(range(len(self.images) - 1))

    def read(self, group, names=None):
        return {name: column[self.images] for name, column in self.of.columns[group].items()}

    def boxes(self, group, labels, rename=None):
        tables = [self.of.tables[group][self.of.tables[group].image == n] for n in self.images[:-1]]
        return Boxes.join(tables, number_images=True)


class Collection:
    """Whole-number boxes and coarse scores, so that both tie. One image has over 100 boxes of a label."""

    def __init__(self, seed, ids="none", detections=900):
        random = np.random.default_rng(seed)
        corner, flag = random.integers(0, 120, (200, 2)), random.choice(4, 200, p=[0.7, 0.1, 0.1, 0.1])
        box, image = (
            np.hstack([corner, corner + random.integers(60, 140, (200, 2))]),
            random.integers(55, size=200),
        )
        truth = Boxes.of(box / 10, random.integers(3, size=200), 0, np.r_[30, image[1:]], flag)
        near = truth[np.where(random.random(detections) < 0.2, 0, random.integers(200, size=detections))]
        label = np.where(random.random(detections) < 0.2, random.integers(4, size=detections), near.label)
        box = near.box + random.integers(-2, 3, (detections, 4)) * random.choice([0.1, 1], (detections, 1))
        before = Boxes.of(box, label, random.random(detections).round(1), near.image)
        after = replace(before, score=(before.score / 2 + random.random(detections) / 2).round(2))
        self.tables = {"truth": truth, "detections": before, "scored": after, "candidates": after}
        self.names, self.ids = np.array([f"{n:02}" for n in range(IMAGES)]), [*map(IDS[ids], range(IMAGES))]
        covered, digest = (
            np.where(np.arange(IMAGES) % 7 == 3, random.integers(2), WHOLE),
            np.arange(IMAGES) * 3,
        )
        self.trained_on, self.signatures = (
            np.array([0, 6, 15, 16]),
            random.integers(1, 255, (IMAGES, *SIGNATURE_SHAPE), np.uint8),
        )
        self.signatures[41:45] = self.signatures[40]
        self.scored = (covered == WHOLE) & ~np.isin(digest, [6, 15])
        texts = ["" if each is None else json.dumps(each) for each in self.ids]
        self.columns = {g: {"count": np.bincount(t.image, minlength=IMAGES)} for g, t in self.tables.items()}
        self.columns["truth"]["covered"] = covered
        self.columns |= {
            "decoded": {"digest": digest},
            "image_ids": {"image_id": np.array(texts, np.dtypes.StringDType())},
            SIGNATURE: {"value": self.signatures},
        }

    def blocks(self, count):
        shuffled = np.random.default_rng(count).permutation(IMAGES)
        return [
            Block(n, np.append(np.sort(own), 30), self)
            for n, own in enumerate(np.array_split(shuffled, count))
        ]

    def scored_boxes(self, group):
        boxes = self.tables[group]
        return replace(boxes, image=(np.cumsum(self.scored) - 1)[boxes.image].astype(np.int32))[
            self.scored[boxes.image]
        ]

    def scorer(self, rule):
        ids = [each for each, scored in zip(self.ids, self.scored, strict=True) if scored]
        ties = None if None in ids else np.unique(ids, return_inverse=True)[1]
        groups = duplicate_groups(self.signatures[self.scored], group_names(CLIP, self.names[self.scored]))
        return Scorer(self.scored_boxes("truth"), LABELS, rule, np.ones(len(ids), bool), groups, 5, ties)


def probabilities(boxes):
    return expit(boxes.score * (1 + boxes.label))


def scoring_of(rule, table=RESCORED):
    return Scoring(table, LABELS, {}, rule, 5, True, True, CLIP, probabilities if table == RESCORED else None)


def in_partitions(job, collection, folder, blocks):
    work = Partitioned(in_this_process, Scratch(Location(str(folder))), 16 * blocks)
    partitions = work.batches(collection.blocks(blocks), lambda block: 8 * len(block.live))
    return job.in_partitions(work, partitions, collection.trained_on)


def flat(value, path=()):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: leaf for name, item in items for key, leaf in flat(item, (*path, name)).items()}


@pytest.mark.parametrize(("seed", "ids"), list(enumerate(IDS)))
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_partitions_and_spans_give_the_figures_of_one_process(protocol, seed, ids, tmp_path, monkeypatch):
    collection, rule = Collection(seed, ids), EvaluateSettings(protocol=protocol, iou=0.6, min_height=7)
    scorer, job = collection.scorer(rule), scoring_of(rule)
    after, before = collection.scored_boxes("scored"), collection.scored_boxes("detections")
    expected = scorer.compare(after, before, True) | {"left_out": 2}
    expected["baselines"] = scorer.baselines(before, probabilities(before))
    for side, boxes in {"after": after, "before": before}.items():
        plain = evaluate(scorer.truth, boxes, expected["images"], 4, rule, image_ids=scorer.image_ids)
        assert expected[side] == plain.as_json(LABELS)
    assert ("uncapped" in expected["after"]) == (protocol == "coco")
    assert job.in_one_task(collection.blocks(3), collection.trained_on) == expected
    assert in_partitions(job, collection, tmp_path, 4) == expected
    monkeypatch.setattr(scoring, "SPAN_ROWS", [47, 100, 211, 400][seed])
    result = in_partitions(job, collection, tmp_path, 3)
    assert flat(result) == pytest.approx(flat(expected), abs=1e-12)
    assert in_partitions(job, collection, tmp_path, 2) == result


@pytest.mark.parametrize("missing", ["detections", "truth", "images"])
def test_with_nothing_to_score(missing, tmp_path):
    collection = Collection(0, detections=0 if missing == "detections" else 50)
    if missing == "truth":
        collection.tables["truth"] = Boxes.of()
    collection.columns["truth"]["covered"] *= missing != "images"
    job = scoring_of(EvaluateSettings())
    result = in_partitions(job, collection, tmp_path, 4)
    assert result == job.in_one_task(collection.blocks(1), collection.trained_on)
    assert (
        result.get("after", {"mean": "none"})["mean"]
        == {"detections": 0, "truth": None, "images": "none"}[missing]
    )


@pytest.mark.parametrize("table", [RESCORED, FOUND])
@pytest.mark.parametrize("limit", [("MOST_IMAGES", 32), ("MOST_BOXES", 600)])
def test_a_sampled_interval_surrounds_the_exact_value_for_any_blocks(table, limit, tmp_path, monkeypatch):
    collection, job = Collection(1), scoring_of(EvaluateSettings(protocol="voc12"), table)
    whole = in_partitions(job, collection, tmp_path, 2)
    monkeypatch.setattr(sampled_intervals, *limit)
    result = in_partitions(job, collection, tmp_path, 3)
    assert result == in_partitions(job, collection, tmp_path, 7)
    low, high = result["interval"]["mean"]
    assert low < result.get("gain", result["after"]["mean"]) < high
    assert result["interval"] != whole["interval"]
    assert result | {"interval": 0, "note": 0} == whole | {"interval": 0, "note": 0}


def test_a_job_in_small_partitions_has_the_same_metrics_and_curves(clean, finished, monkeypatch):
    monkeypatch.setattr(partitioned, "PARTITION_ROWS", 64)
    for manifest in finished.output.glob("apply.zarr/.marks/*_metrics/*"):
        manifest.unlink()
    assert {"apply/rescored_metrics", "apply/found_metrics"} <= finished.rerun().keys()
    assert finished.metrics() == clean.metrics()
    store, other = (Store(Location(str(each.output / "apply.zarr"))) for each in (finished, clean))
    curves = read_curves(store, "rescored_metrics")
    assert curves == read_curves(other, "rescored_metrics")
    group = xr.open_datatree(finished.output / "apply.zarr", engine="zarr")["rescored_metrics"].to_dataset()
    assert group.attrs["gain"] == clean.metrics()["rescore"]["gain"]
    for label, (x, y) in curves["before"].items():
        curve = group.sel(side="before", label=label).dropna("point")
        assert (curve.x.values.tolist(), curve.y.values.tolist()) == (x, y)
        area = np.diff(x, prepend=0) @ y
        assert area == pytest.approx(group.attrs["before"]["labels"][label], abs=1e-3)


def test_the_curves_of_format_1_are_read(tmp_path):
    unpack("format-1", tmp_path)
    store = Store(Location(str(next(tmp_path.rglob("apply.zarr")))))
    curves = read_curves(store, "rescored_metrics")
    assert curves.keys() == {"before", "after"}
    assert any(len(x) == len(y) > 0 for x, y in curves["after"].values())
