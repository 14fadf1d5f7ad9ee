"""Data sets from truth and verdicts, read back by other libraries and by ctxdask."""

import json

import numpy as np
import pytest
import supervision
import yaml
from PIL import Image
from pycocotools.coco import COCO

from ctxdask.api.export import export_data_set
from ctxdask.cli.demo import write_scenes
from ctxdask.cli.main import main
from ctxdask.core.boxes import Flag
from ctxdask.core.errors import InputError
from ctxdask.formats.images import decode_image
from ctxdask.formats.split import load_split
from tests.workspace import SIZE

FORMATS = ["coco", "yolo", "voc"]
HEADER = "image,label,x0,y0,x1,y1"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    write_scenes(tmp_path, "abcdef", size=SIZE)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def table(path, columns, rows):
    path.write_text("\n".join([f"{HEADER},{columns}", *rows, ""]), encoding="utf-8")
    return path


def read_back(root, format, part=""):
    """Each image's rows, as ctxdask reads them."""
    images, truth = {
        "coco": (f"{part}/images", f"{part}/annotations.json"),
        "yolo": (f"images/{part}", "data.yaml"),
        "voc": ("JPEGImages", "Annotations"),
    }[format]
    subset = f"{root}/ImageSets/Main/{part}.txt" if part and format == "voc" else None
    split = load_split(f"{root}/{images}", truth=[f"{root}/{truth}"], subset=subset)
    rows, truth = {name: [] for name in split.images.names}, split.truth
    for image, label, box, flag in zip(truth.image, truth.label, truth.box, truth.flag, strict=True):
        rows[split.images.names[image]].append((split.labels[label], *box.round(2).tolist(), Flag(flag)))
    return rows


def in_supervision(root, format):
    load = supervision.DetectionDataset
    data = {
        "coco": lambda: load.from_coco(f"{root}/images", f"{root}/annotations.json"),
        "yolo": lambda: load.from_yolo(f"{root}/images", f"{root}/labels", f"{root}/data.yaml"),
        "voc": lambda: load.from_pascal_voc(f"{root}/JPEGImages", f"{root}/Annotations"),
    }[format]()
    return {path: (pixels, found, [data.classes[n] for n in found.class_id]) for path, pixels, found in data}


@pytest.mark.parametrize("format", FORMATS)
def test_each_object_is_exported_once(folder, format):
    truth = [
        "a,cat,10,10,50,50,0",
        "a,cat,14,10,54,50,0",
        "a,dog,90,10,150,60,1",
        "b,cat,10,10,50,50,0",
        "c,,,,,,",
    ]
    first = ["a,Cat,12,12,56,52,yes", "a,cat,100,70,170,110,yes", "d,cat,10,10,50,50,yes", "e,cat,1,1,9,9,no"]
    first += [
        "a,cat,10,10,50,50,skip",
        "f,cat,10,10,50,50,no",
        "f,bird,60,10,90,50,skip",
        "d,cat,70,10,99,50,",
    ]
    second = [
        "d,cat,10,10,50,50,no",
        "b,cat,10.2,10,50,50,no",
        "f,cat,10,10,50,50,yes",
        "f,cat,10,10,50,50,yes",
    ]
    files = [table(folder / "t.csv", "difficult", truth)]
    files += [table(folder / f"{n}.csv", "verdict", rows) for n, rows in enumerate([first, second])]
    notes = export_data_set(files, "images", format, "set").notes
    difficult = [] if format == "yolo" else [("dog", 90, 10, 150, 60, Flag.IGNORED)]
    assert read_back("set", format) == {
        "a": [
            ("cat", 10, 10, 50, 50, 0),
            ("cat", 14, 10, 54, 50, 0),
            *difficult,
            ("cat", 100, 70, 160, 110, 0),
        ],
        "b": [],
        "c": [],
        "f": [("cat", 10, 10, 50, 50, 0)],
    }
    assert "left out 2 images with no verdict of yes" in notes
    assert sum(len(found) for _, found, _ in in_supervision("set", format).values()) == 4 + len(difficult)


def test_in_a_job_too_the_last_verdict_stands(folder):
    rows = [f"a,cat,10,10,50,50,{answer}" for answer in ("yes", "no", "yes")]
    for count, flag in ((2, Flag.REJECTED), (3, Flag.COUNTED)):
        file = table(folder / "v.csv", "verdict", rows[:count])
        assert load_split("images", truth=[str(file)]).truth.flag.tolist() == [flag]


def test_crowds_and_the_truths_class_ids_are_kept(folder):
    table(
        folder / "t.csv", "iscrowd", ["a,zebra,10,10,150,100,1", "a,zebra,10,10,150,90,0", "b,no,1,2,30,40,0"]
    )
    export_data_set(["t.csv"], "images", "coco", "coco")
    coco = COCO("coco/annotations.json")
    assert [(row["bbox"], row["area"]) for row in coco.loadAnns(coco.getAnnIds(iscrowd=True))] == [
        ([10, 10, 140, 90], 12600)
    ]
    export_data_set(["t.csv"], "images", "yolo", "yolo")
    table(folder / "v.csv", "verdict", ["a,007,1,2,30,40,yes"])
    export_data_set(["yolo/data.yaml", "v.csv"], "yolo/images", "yolo", "more")
    assert yaml.safe_load((folder / "more/data.yaml").read_text())["names"] == {0: "no", 1: "zebra", 2: "007"}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("link", [False, True])
def test_every_loader_sees_the_pixels_that_were_boxed(folder, format, link):
    paths = [
        "x/1.jpg",
        "y/1.jpg",
        "x__1.jpg",
        "A.JPG",
        "a.png",
        "classes.jpg",
        "a.png.png",
        "é &.tif",
        "turned.jpg",
    ]
    paths += ["deep.png", "open.jpg", "cut.jpg"]
    for number, path in enumerate(paths):
        (file := folder / "odd" / path).parent.mkdir(parents=True, exist_ok=True)
        image, exif = Image.new("RGB", (80, 60)), Image.Exif()
        image.paste("white", (8, 8, 24 + number, 32))
        exif[0x0112] = 6
        if path == "turned.jpg":
            image.transpose(Image.Transpose.ROTATE_90).save(file, exif=exif)
        else:
            (
                Image.fromarray(np.array(image)[..., 0].astype(np.uint16) * 4)
                if path == "deep.png"
                else image
            ).save(file)
        file.write_bytes(file.read_bytes()[: {"open.jpg": -2, "cut.jpg": -60}.get(path)])
    rows = [f"{path},<a&b>,8,8,{24 + number},32,yes" for number, path in enumerate(paths)]
    done = export_data_set([table(folder / "v.csv", "verdict", rows)], "odd", format, "set", link=link)
    assert any("cut: the image is truncated" in note for note in done.notes)
    loaded = in_supervision("set", format)
    for pixels, found, labels in loaded.values():
        white = np.argwhere(pixels[..., 0] > 128)[:, ::-1]
        assert found.xyxy[0].tolist() == pytest.approx([*white.min(axis=0), *white.max(axis=0) + 1], abs=1)
        assert labels == ["<a&b>"]
    assert sorted(row[3] for (row,) in read_back("set", format).values()) == list(range(24, 35))
    files = {path.name: path for path in (folder / "set").rglob("*.*g")}
    assert len(files) == len(loaded) == 11
    linked = [files[name].samefile(folder / "odd" / name) for name in ("x__1.jpg", "turned.jpg", "open.jpg")]
    assert linked == [link, False, False]
    assert files["x__1.jpg"].read_bytes() == (folder / "odd/x__1.jpg").read_bytes()


@pytest.mark.parametrize("format", FORMATS)
def test_a_split_keeps_near_duplicates_together_and_every_label_in_train(folder, format):
    write_scenes(folder, [f"s{n}" for n in range(10)], size=SIZE)
    rows = []
    for scene in range(10):
        rgb = decode_image((folder / f"images/s{scene}.jpg").read_bytes())
        for copy in range(3):
            Image.fromarray(rgb[copy:] // 8 * (8 - copy)).save(folder / f"images/{copy}-{scene}.jpg")
            rows.append(f"{copy}-{scene},{'common' if scene < 3 else f'rare{scene}'},10,10,50,50,yes")
    export_data_set([table(folder / "v.csv", "verdict", rows)], "images", format, "set", split=0.2)
    train, val = (read_back("set", format, part) for part in ("train", "val"))
    assert (len(train), len(val)) == (24, 6)
    assert {name[2] for name in train}.isdisjoint(name[2] for name in val)
    assert {row[0] for (row,) in val.values()} == {"common"}


def test_nothing_is_overwritten_or_left_half_written(folder, capsys):
    table(folder / "no.csv", "verdict", ["a,cat,1,1,9,9,no"])
    table(folder / "one.csv", "verdict", ["a,cat,1,1,9,9,yes"])
    before = sorted(folder.rglob("*"))
    for truth, to, split, cause in [
        ("truth.csv", "images", None, "already holds files"),
        ("truth.csv", "truth.csv", None, "already holds files"),
        ("truth.csv", "set", 20, "between 0 and 1"),
        ("no.csv", "set", None, "only `yes`"),
        ("one.csv", "set", 0.5, "none can be held out"),
    ]:
        with pytest.raises(InputError, match=cause):
            export_data_set([truth], "images", "yolo", to, split=split)
    assert sorted(folder.rglob("*")) == before
    (folder / "empty").mkdir()
    assert (
        main(["export", "--truth", "one.csv", "--images", "images", "--format", "coco", "--to", "empty"]) == 0
    )
    assert capsys.readouterr().out == "Wrote 1 image with 1 box of 1 label to empty.\n"
    assert sorted(path.name for path in (folder / "empty").iterdir()) == ["annotations.json", "images"]
    assert json.loads((folder / "empty/annotations.json").read_text())["images"][0]["file_name"] == "a.jpg"
