"""Detections that fit their truth only when they are read another way."""

import json
from dataclasses import asdict

import numpy as np
import pytest

from ctxdask.core.errors import InputError
from ctxdask.formats.conventions import Conventions

IMAGES, BOXES = 12, 48
COCO_91 = np.setdiff1d(np.arange(1, 91), [12, 26, 29, 30, 45, 66, 68, 69, 71, 83])
NAMES = ["person", *(f"k{n}" for n in range(1, 80))]


class Scene:
    """Truth whose ids count from 1 and differ from the files' stems, and a fair detector."""

    def __init__(self, files, seed=0, classes=(0, 1, 2)):
        random = np.random.default_rng(seed)
        self.files, self.random = files, random
        self.image, self.label = np.arange(BOXES) % IMAGES, random.choice(classes, BOXES)
        self.stems = random.permutation(IMAGES) + 1
        self.true = np.hstack(
            [random.uniform(5, [70, 30], (BOXES, 2)), random.uniform(10, [25, 15], (BOXES, 2))]
        )
        self.found = self.true + random.normal(0, 0.7, (BOXES, 4))
        self.found[::4] = self.found[::4][::-1]  # false ones
        self.score = random.uniform(0.3, 1, BOXES)
        for stem in self.stems:
            files.image(f"pictures/{stem:03}.jpg")
        self.write_truth(self.true)

    def rows(self, box, image_ids, category_ids):
        columns = zip(image_ids.tolist(), category_ids.tolist(), box.tolist(), self.score, strict=True)
        return [{"image_id": i, "category_id": k, "bbox": b, "score": s} for i, k, b, s in columns]

    def write_truth(self, box, ids=range(1, 81)):
        content = {
            "images": [{"id": n, "file_name": f"{stem:03}.jpg"} for n, stem in enumerate(self.stems, 1)],
            "categories": [{"id": int(n), "name": name} for n, name in zip(ids, NAMES, strict=True)],
            "annotations": self.rows(box, self.image + 1, np.array(ids)[self.label]),
        }
        self.files.write("t.json", content)

    def load(self, box=None, images=None, ids=None, truth="t.json", **options):
        rows = self.rows(
            self.found if box is None else box,
            self.image + 1 if images is None else images,
            self.label + 1 if ids is None else ids,
        )
        self.files.write("d.json", rows)
        return self.files.load(truth, "d.json", "pictures", **options)

    def has_its_labels(self, split):
        found = split.detections[np.argsort(split.detections.score)]
        return [split.labels[k] for k in found.label] == [
            NAMES[k] for k in self.label[np.argsort(self.score)]
        ]


def corners(box):
    return np.hstack([box[:, :2], box[:, :2] + box[:, 2:]])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda s: {"ids": s.label}, r"off by one, and \+1"),
        (lambda s: {"ids": s.label + 2}, "off by one, and -1"),
        (lambda s: {"images": s.stems[s.image]}, "the file's stem"),
        (lambda s: {"images": s.image}, "`image_id` is off by one"),
        (lambda s: {"box": corners(s.found)}, "its boxes hold the corners"),
        (
            lambda s: {"box": s.found + np.pad(s.found[:, 2:] / 2, [(0, 0), (0, 2)])},
            "its boxes hold the centre",
        ),
        (lambda s: {"box": s.found[:, [1, 0, 3, 2]]}, "y before x"),
        (lambda s: {"box": s.found * [6.4, 12.8, 6.4, 12.8]}, r"x is multiplied by 0\.15"),
    ],
)
def test_the_better_reading_is_named(files, fault, message):
    scene = Scene(files)
    assert scene.has_its_labels(scene.load())
    with pytest.raises(InputError, match=message):
        scene.load(**fault(scene))


def test_corners_in_the_truth_are_named_with_or_without_detections(files):
    scene = Scene(files)
    scene.load()
    scene.write_truth(corners(scene.true))
    with pytest.raises(InputError, match=r"t\.json's boxes hold the corners"):
        files.load("t.json", "d.json", images=None)
    with pytest.raises(InputError, match=r"t\.json: .*its boxes hold the corners"):
        files.load("t.json", images="pictures")


@pytest.mark.parametrize("truth", ["t.json", None])
def test_the_score_in_the_second_column(files, truth):
    scene = Scene(files)
    shares = np.hstack([scene.found[:, :2] + scene.found[:, 2:] / 2, scene.found[:, 2:]]) / [100, 50, 100, 50]
    for n, stem in enumerate(scene.stems):
        rows = np.column_stack([scene.label, scene.score, shares])[scene.image == n]
        np.savetxt(files.path(f"d/{stem:03}.txt"), rows, "%g")
    with pytest.raises(InputError, match="class score cx cy w h"):
        files.load(truth, "d", "pictures", names=dict(enumerate(NAMES)))


def test_80_ids_against_cocos_91_though_most_are_people(files):
    scene = Scene(files, classes=(0, 0, 0, 16, 17))
    with pytest.raises(InputError, match="COCO's 91"):
        scene.load(ids=COCO_91[scene.label])
    scene.write_truth(scene.true, COCO_91)
    with pytest.raises(InputError, match="count the labels from 1"):
        scene.load()


@pytest.mark.parametrize("seed", range(20))
def test_a_detector_that_is_only_poor_is_scored(files, seed):
    scene = Scene(files, seed)
    shuffled = scene.random.permutation(BOXES)
    for fault in (
        {"box": scene.found[shuffled]},
        {"ids": scene.label[shuffled] + 1},
        {"ids": 0 * scene.label + 2},
    ):
        assert len(scene.load(**fault).detections) == BOXES


@pytest.mark.parametrize("numbering", [np.arange(80), np.arange(1, 81), COCO_91])
def test_the_truth_settles_how_ultralytics_counted_for_the_next_split_too(files, numbering):
    scene = Scene(files, classes=(15, 16, 17))
    yaml = files.write("data.yaml", f"names: {NAMES}")
    files.write("t.csv", "image,label,x0,y0,x1,y1\n" + "".join(
        f"{scene.stems[i]},{NAMES[k]},{','.join(map(str, box))}\n"
        for i, k, box in zip(scene.image, scene.label, corners(scene.true), strict=True)
    ))  # fmt: skip
    results = {"images": scene.stems[scene.image], "ids": numbering[scene.label]}
    train = scene.load(**results, truth="t.csv", names=yaml)
    assert scene.has_its_labels(train)
    with pytest.raises(InputError, match="do not show whether"):
        scene.load(**results, truth=None, names=yaml)
    stored = Conventions(**json.loads(json.dumps(asdict(train.conventions))))
    for names in (yaml, None):
        assert scene.has_its_labels(scene.load(**results, truth=None, names=names, like=stored))


def test_ids_that_were_the_truths_are_not_taken_for_stems_later(files):
    scene = Scene(files)
    with pytest.raises(InputError, match=r"in \[train\] was the COCO truth's id"):
        scene.load(truth=None, like=scene.load().conventions)


def test_roboflows_category_0_is_no_yolo_class(files):
    categories = [{"id": 0, "name": "pets", "supercategory": "none"}]
    categories += [{"id": n, "name": name, "supercategory": "pets"} for n, name in ((1, "cat"), (2, "dog"))]
    names = files.write("t.json", {"images": [], "categories": categories})
    files.write("d/b.txt", "0 .5 .5 .2 .2 .9\n1 .5 .5 .2 .2 .9")
    assert [row[1] for row in files.detections("d", names=names)] == ["cat", "dog"]


@pytest.mark.parametrize("images", ["pictures", None])
def test_coco_truth_in_shares(files, images):
    scene = Scene(files)
    scene.load()
    scene.write_truth(scene.true / [100, 50, 100, 50])
    with pytest.raises(InputError, match="shares of the image's sides"):
        files.load("t.json", "d.json", images)
