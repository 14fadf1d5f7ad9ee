"""Inputs that are read in partitions come out as `load_split` gives them, with the same notes and errors."""

import gzip
import json
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from ctxdask.core.boxes import CORNERS
from ctxdask.core.errors import InputError
from ctxdask.execution.partitioned import Partitioned, in_this_process
from ctxdask.execution.scratch import Scratch
from ctxdask.formats.image_lookup import ImageLookup, partition_of
from ctxdask.formats.images import ImageList
from ctxdask.formats.split import Request, load_split
from ctxdask.fs import Location
from ctxdask.pipeline.pieces import Finder, Pieces, find_pieces
from ctxdask.pipeline.placement import ImageRows
from ctxdask.pipeline.reading import Wanted, read_set

NAMES = [f"{folder}/{number:03}" for folder in ("day", "night") for number in range(30)]
LABELS = ["Cat", "cat", "cat", "dog"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The same boxes in every format that can be cut into pieces, and in COCO's."""
    folder, random = tmp_path_factory.mktemp("inputs"), np.random.default_rng(0)
    for name in NAMES:
        (folder / f"images/{name}").parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (100, 50)).save(folder / f"images/{name}.png")
    near = random.integers(1, 20, (150, 2)) * [4, 2]
    truth = pd.DataFrame(np.hstack([near, near + 10]), columns=CORNERS)
    truth = truth.assign(image=random.choice([*NAMES[5:], "gone"], 150), label=random.choice(LABELS, 150))
    found = pd.concat([truth, truth.sample(frac=1, random_state=0)]).assign(score=random.random(300).round(3))
    pd.concat([truth, truth[:3]]).to_csv(folder / "truth.csv", index=False)
    spelled = found.image.map(lambda name: f"C:\\data\\{name.upper()}.PNG".replace("/", "\\"))
    found.assign(image=spelled, remark="two\nlines").to_csv(folder / "found.csv", index=False)
    (folder / "found.csv.gz").write_bytes(gzip.compress((folder / "found.csv").read_bytes()))
    found.to_parquet(folder / "found.parquet", row_group_size=16)
    truth[:9].assign(verdict=["no", "skip", "yes"] * 3).to_csv(folder / "verdicts.csv", index=False)
    (folder / "list.txt").write_text("\n".join(NAMES[::2]))
    for kind, rows in (("labels", truth), ("predictions", found)):
        for name, own in rows.groupby("image"):
            (folder / f"{kind}/{name}").parent.mkdir(parents=True, exist_ok=True)
            shares = {"x": (own.x0 + 5) / 100, "y": (own.y0 + 5) / 50, "w": 0.1, "h": 0.2}
            lines = pd.DataFrame({"class": 1 * (own.label == "dog"), **shares, **own.filter(["score"])})
            lines.to_csv(folder / f"{kind}/{name}.txt", sep=" ", header=False, index=False)
    (folder / "labels/classes.txt").write_text("cat\ndog\n")
    ids = {name: 7 * number for number, name in enumerate(NAMES)}
    coco = {
        "images": [{"id": n, "file_name": f"{name}.png"} for name, n in ids.items()],
        "categories": [{"id": 3, "name": "cat"}],
        "annotations": [
            {"image_id": ids.get(r.image, 0), "category_id": 3, "bbox": [r.x0, r.y0, 10, 10], "score": 0.5}
            for r in truth.itertuples()
        ],
    }
    (folder / "truth.json").write_text(json.dumps(coco))
    (folder / "found.json").write_text(json.dumps(coco["annotations"]))
    return folder


def request_for(folder, truth=(), detections=(), subset=None):
    truth, detections = ([str(folder / name) for name in names] for names in (truth, detections))
    return Request(str(folder / "images"), truth, subset and str(folder / subset), detections)


def read(request, scratch, rows):
    work = Partitioned(in_this_process, Scratch(Location(str(scratch))), rows)
    pieces = find_pieces(work, work, Finder(work.scratch, rows, np.inf), request, Pieces(False, {}))
    reading = read_set(work, work, request, Wanted(), pieces)
    return reading, ImageRows.join(list(work.scratch.get(reading.spills, 0, len(reading.routes))))


def listed(boxes, labels):
    columns = boxes.image, boxes.box, np.array(labels)[boxes.label], boxes.score, boxes.flag
    return [column.tolist() for column in columns]


@pytest.mark.parametrize("rows", [40, 300, 10**6])
@pytest.mark.parametrize(
    "given",
    [
        {},
        {"detections": ["found.csv"]},
        {"truth": ["truth.csv"], "detections": ["found.csv.gz", "found.parquet"]},
        {"truth": ["truth.csv", "verdicts.csv"], "subset": "list.txt"},
        {"truth": ["labels"], "detections": ["predictions"]},
        {"truth": ["truth.json"], "detections": ["found.parquet"]},
        {"truth": ["truth.json"], "detections": ["found.json"]},
    ],
)
def test_partitions_change_nothing(folder, tmp_path, given, rows):
    request = request_for(folder, **given)
    split, (reading, images) = load_split(**vars(request)), read(request, tmp_path, rows)
    table, boxes = images.take(np.argsort(images.table["name"]))
    assert table["name"].tolist() == split.images.names
    assert table["covered"].tolist() == (2 * split.covered - split.partial).tolist()
    ids = split.source_ids.pop("images")
    assert table["image_id"].tolist() == [str(ids.get(name, "")) for name in split.images.names]
    for group in given.keys() - {"subset"}:
        assert listed(boxes[group], reading.labels) == listed(getattr(split, group), split.labels)
    assert (reading.conventions, reading.label_ids) == (split.conventions, split.source_ids)
    assert reading.counts.detections == split.count_labels(split.detections)
    unnamed = ([re.sub(r"'[^']*'", "", note) for note in each.notes] for each in (reading, split))
    assert next(unnamed) == next(unnamed)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda rows: rows.assign(x1=np.where(rows.index == 250, 0, rows.x1)),
            "line 252: the box is reversed",
        ),
        (lambda rows: rows.assign(image=rows.image + "x"), "no detection is on a chosen image"),
        (lambda rows: rows.assign(**{name: 2 * rows[name] for name in CORNERS}), "multiplied by 0.5"),
        (lambda rows: rows.assign(image="007"), "could be several images"),
    ],
)
def test_a_fault_in_any_partition_is_refused(folder, tmp_path, change, message):
    change(pd.read_parquet(folder / "found.parquet").reset_index(drop=True)).to_csv(tmp_path / "bad.csv")
    with pytest.raises(InputError, match=message):
        read(request_for(folder, ["truth.csv"], [tmp_path / "bad.csv"]), tmp_path / "scratch", 100)


def test_every_spelling_that_finds_an_image_shares_its_partition():
    paths = [
        "a/007.jpg",
        "B c.PNG",
        "é.tif",
        "d.jpg.png",
        "e%20f.jpg",
        "1234abcd-g.jpg",
        "h .webp",
        "x/y/I_1.JPG",
    ]
    lookup, found = ImageLookup(images := ImageList.of(paths)), 0
    forms = [str.upper, lambda s: f"..\\up\\{s}", lambda s: f"https://host/{s}?sign=1", lambda s: f" {s} "]
    forms += [lambda s: s.replace("%", "%25").replace(" ", "%20"), lambda s: f"deadbeef-{s}", str]
    for name in [*paths, *images.names, "7", "7.0", "e\u0301", "i_1"]:
        for spelling in (form(name) for form in forms):
            if (position := lookup.find(spelling)) >= 0:
                found += 1
                assert len(set(partition_of([spelling, images.paths[position]], 10**6))) == 1, spelling
    assert found > 100
