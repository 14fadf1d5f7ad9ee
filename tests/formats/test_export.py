"""Exports load in their own tools, and read back to the same boxes."""

import io
import json

import pandas as pd
import pytest
from pycocotools.coco import COCO

from ctxdask.core.errors import InputError
from ctxdask.formats.registry import write_boxes

COLUMNS = ["image", "label", "score", "x0", "y0", "x1", "y1"]
ROWS = [
    ("000005", "=cmd", 0.987654321, 10.25, 0, 30, 45),
    ("5", "../up", 0.5, -1, -0.2, 30, 55),
    ("sub dir/é 'q'", '<script>"a,b"', -1.5, 1, 2, 3, 4),
    ("classes", "'=cmd", -2, 1, 2, 3, 4),
    ("-a%20b", "100%20", -3, 1, 2, 3, 4),
    ("000005", "=cmd", -4e-12, 1, 2, 3, 4),
]


def export(format, rows, **options):
    frame = pd.DataFrame(rows, columns=COLUMNS).assign(
        part=0.25, verdict="", image_width=100, image_height=50
    )
    out = io.StringIO()
    options.setdefault("labels", sorted({row[1] for row in rows}))
    write_boxes(format, (frame[n : n + 4] for n in range(0, len(rows), 4)), out, **options)
    return out.getvalue()


@pytest.mark.parametrize("format", ["csv", "coco", "voc", "yolo"])
def test_round_trip_with_awkward_names(files, format):
    for row in ROWS:
        files.image(f"images/{row[0]}.jpg")
    if format in ("voc", "yolo"):
        export(format, ROWS, to=str(files.root / "out"))
    else:
        files.write("out", export(format, ROWS))
    assert sorted(files.detections("out")) == sorted(ROWS)
    assert sorted(path.name for path in files.root.iterdir()) == ["images", "out"]


def test_csv_and_table():
    assert export("csv", ROWS).splitlines()[:2] == [
        "image,label,score,x0,y0,x1,y1,part,verdict",
        "000005,'=cmd,0.987654321,10.25,0.0,30.0,45.0,0.25,",
    ]
    assert export("table", [("a\x1b", "cat", 0.5, 1.0, 2.0, 3.0, 4.0)]).splitlines() == [
        "image  label   score   x0   y0   x1   y1    part  verdict",
        "a%1B   cat    0.5000  1.0  2.0  3.0  4.0  0.2500",
    ]


def test_voc_to_voc_is_exact(files):
    text = "b 0.5 0 1 30 45\nb 0.25 45.7 0.3 60.1 45\n"
    files.write("in/comp4_det_test_cat.txt", text)
    split = files.load(detections="in")
    assert split.detections.box[0].tolist() == [0, 0, 30, 45]
    assert export("voc", files.rows(split, "detections")) == text


def test_coco_loads_in_pycocotools_with_the_sources_ids(files):
    data_set = {
        "info": {},
        "images": [{"id": 0, "file_name": "b.png"}],
        "categories": [{"id": 17, "name": "cat"}],
    }
    truth = files.write("t.json", {**data_set, "annotations": []})
    ids = json.loads(json.dumps(files.load("t.json").source_ids))
    results = json.loads(export("coco", [("b", "cat", 0.5, 1, 2, 4, 6)], source_ids=ids))
    assert results == [{"image_id": 0, "category_id": 17, "bbox": [1, 2, 3, 4], "score": 0.5}]
    assert COCO(truth).loadRes(results).getAnnIds(imgIds=[0], catIds=[17]) == [1]


def test_yolo_keeps_the_sources_classes(files):
    files.write("t/b.txt", "2 .5 .5 .2 .2")
    ids = files.load("t", names={0: "zebra", 2: "cat"}).source_ids
    rows = [("b", "cat", 0.5, 10, 5, 30, 45)]
    assert export("yolo", rows, source_ids=ids) == "b 2 0.2 0.5 0.2 0.8 0.5\n"
    export("yolo", rows, source_ids=ids, to=str(files.root / "out"))
    assert (files.root / "out/classes.txt").read_text() == "zebra\n1\ncat\n"


def test_files_stay_in_a_folder_of_their_own(files):
    rows = [("/../../x", "cat", 0.5, 1, 2, 3, 4)]
    export("yolo", rows, to=str(files.root / "out"))
    assert (files.root / "out/%2E./%2E./x.txt").exists()
    with pytest.raises(InputError, match="new or empty folder"):
        export("voc", rows, to=str(files.root / "images"))


def test_no_rows():
    texts = [export(format, [], labels=["cat"]).split() for format in ("table", "csv", "coco", "voc", "yolo")]
    assert texts == [COLUMNS, [",".join(COLUMNS)], ["[", "]"], [], []]


def test_coco_reads_back_when_only_some_images_have_ids(files):
    files.write(
        "t.json", {"images": [{"id": 5, "file_name": "b.png"}], "categories": [{"id": 1, "name": "cat"}]}
    )
    options = {"truth": "t.json", "subset": files.write("list.txt", "b\n000005")}
    rows = [("000005", "dog", 0.5, 1, 2, 3, 4), ("b", "cat", 0.25, 1, 2, 3, 4)]
    files.write("out.json", export("coco", rows, source_ids=files.load(**options).source_ids))
    assert files.detections("out.json", **options) == rows


def test_an_image_without_a_size_does_not_block_a_yolo_export(tmp_path):
    frame = pd.DataFrame([ROWS[0], ("cut", *ROWS[0][1:])], columns=COLUMNS)
    frame = frame.assign(image_width=[100, 0], image_height=[50, 0])
    (note,) = write_boxes("yolo", [frame], io.StringIO(), to=str(tmp_path), labels=["=cmd"])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["000005.txt", "classes.txt"]
    assert note.startswith("left out 1 box on 1 image")
    assert note.endswith("'cut'")


def test_parquet_reads_back_and_overwrites_nothing(files):
    for row in ROWS:
        files.image(f"images/{row[0]}.jpg")
    path = str(files.root / "out.parquet")
    export("parquet", ROWS, to=path)
    assert sorted(files.detections("out.parquet")) == sorted(ROWS)
    assert pd.read_parquet(path)["part"].tolist() == [0.25] * len(ROWS)
    for format, to, message in (("csv", path, "exists already"), ("parquet", None, "--to")):
        with pytest.raises(InputError, match=message):
            export(format, ROWS, to=to)
    export("parquet", [], to=str(files.root / "none.parquet"), labels=["cat"])
    assert files.detections("none.parquet") == []


def test_coco_names_files_with_their_extensions(tmp_path):
    frame = pd.DataFrame(ROWS[:1], columns=COLUMNS).assign(image_path="000005.JPG")
    write_boxes("coco", [frame], io.StringIO(), to=str(tmp_path / "out.json"), labels=["=cmd"])
    assert json.loads((tmp_path / "out.json").read_text())[0]["file_name"] == "000005.JPG"
