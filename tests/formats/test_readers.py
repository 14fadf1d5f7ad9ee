"""Each format, as its tools and their users write it."""

import numpy as np
import pytest
from PIL import Image

from ctxdask.core.boxes import Flag
from ctxdask.core.errors import InputError
from ctxdask.formats import csv

BOX = "<bndbox><xmin>11</xmin><ymin>6</ymin><xmax>30</xmax><ymax>45</ymax></bndbox>"
CORNERS = (10, 5, 30, 45)
HEADER = "image,label,score,x0,y0,x1,y1\n"
YOLO = "0.2 0.5 0.2 0.8"


def voc(inside=BOX, head=""):
    return f"<annotation>{head}<object><name>cat</name>{inside}</object></annotation>"


def size(width, height):
    return f"<size><width>{width}</width><height>{height}</height></size>"


def coco(image_id=7, category_id=3, **extra):
    return {
        "images": [
            {"id": image_id, "file_name": "b.png", "width": 100, "height": 50},
            {"id": 99, "file_name": "000005.jpg"},
        ],
        "categories": [{"id": category_id, "name": "cat"}],
        "annotations": [{"image_id": image_id, "category_id": category_id, "bbox": [10, 5, 20, 40], **extra}],
    }


def result(image_id, category_id=3):
    return {"image_id": image_id, "category_id": category_id, "bbox": [10, 5, 20, 40], "score": 0.5}


@pytest.mark.parametrize(
    "text",
    [
        voc(),
        voc(head=size(0, 0)),
        voc(head=size(100, 50) + "<filename>other.txt</filename>"),
        voc(f"<part><name>head</name>{BOX.replace('30', '15')}</part>{BOX}<difficult/>"),
        voc("<bndbox><ymax>45.0</ymax><xmax> 30 </xmax><ymin>6,0</ymin><xmin>11</xmin></bndbox>"),
        ("<?xml version='1.0' encoding='utf-16'?>" + voc()).encode("utf-16"),
    ],
)
def test_voc_spellings(files, text):
    files.write("VOC2007/Annotations/b.xml", text)
    files.write("VOC2007/ImageSets/Main/val.txt", "b")
    for truth in ("VOC2007/Annotations", "VOC2007", "."):
        assert files.truth(truth) == [("b", "cat", Flag.COUNTED, *CORNERS)]


def test_voc_decimals_zero_and_difficult(files):
    files.write("t/b.xml", voc(BOX.replace("11", "15.7").replace(">6<", ">0<") + "<difficult>1</difficult>"))
    assert files.truth("t") == [("b", "cat", Flag.IGNORED, 14.7, 0, 30, 45)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (voc(head=size(200, 100)), r"b\.xml: states 200x100 for b\.png, which is 100x50"),
        (voc(BOX.replace("30", "3")), r"b\.xml, object 1: the box is reversed"),
        (voc(BOX.replace("30", "nan")), "object 1: a coordinate is missing or not a finite number"),
        (voc(""), "has no <bndbox>"),
        (voc()[:-3], "not valid XML.*line 1"),
        ("<annotations/>", "not a VOC annotation"),
        (
            '<!DOCTYPE a [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><annotation>&b;</annotation>',
            "entities.*limit",
        ),
    ],
)
def test_voc_faults(files, text, message):
    files.write("t/b.xml", text)
    with pytest.raises(InputError, match=message):
        files.load("t")


def test_stated_sizes_are_upright(files):
    exif = Image.Exif()
    exif[0x0112] = 6
    files.image("images/turned.jpg", exif=exif)
    files.write("t/turned.xml", voc(head=size(50, 100)))
    assert files.truth("t")[0][3:] == CORNERS
    files.write("t/turned.xml", voc(head=size(100, 50)))
    with pytest.raises(InputError, match="rotated"):
        files.load("t")


@pytest.mark.parametrize("name", ["comp4_det_test_big_cat", "comp4_27b-1_det_val_big_cat", "big_cat"])
def test_devkit_results(files, name):
    files.write(f"d/{name}.txt", "\r\n000005 -1.5 11 6 30 45\r\n")
    for place in ("d", f"d/{name}.txt"):
        assert files.detections(place) == [("000005", "big_cat", -1.5, *CORNERS)]


@pytest.mark.parametrize(
    ("extra", "flag"),
    [
        ({}, Flag.COUNTED),
        ({"ignore": 1.0, "iscrowd": "0"}, Flag.IGNORED),
        ({"iscrowd": True, "ignore": 0}, Flag.CROWD),
    ],
)
def test_coco_flags(files, extra, flag):
    files.write("t.json", coco(**extra))
    assert files.truth("t.json") == [("b", "cat", flag, *CORNERS)]


@pytest.mark.parametrize(("image_id", "category_id"), [(0, 0), ("x-1", "c"), (5, 90), ("007", 1)])
def test_coco_ids_are_kept(files, image_id, category_id):
    files.write("t.json", coco(image_id, category_id))
    files.write("d.json", [result(image_id, category_id)])
    split = files.load("t.json", "d.json")
    assert files.rows(split, "detections") == [("b", "cat", 0.5, *CORNERS)]
    assert split.source_ids["images"] == {"b": image_id, "000005": 99}
    assert split.source_ids["categories"] == {"cat": category_id}


def test_coco_results_need_names_and_may_hold_stems(files):
    files.write("t/000005.xml", voc())
    files.write("t.json", coco())
    files.write("d.json", [result(5)])
    with pytest.raises(InputError, match=r"only label ids.*`names`"):
        files.load("t", "d.json")
    for options in (
        {"truth": "t", "names": {3: "cat"}},
        {"truth": "t.json"},
        {"names": str(files.root / "t.json")},
    ):
        assert files.detections("d.json", **options) == [("000005", "cat", 0.5, *CORNERS)]


@pytest.mark.parametrize(
    ("names", "ids", "labels"),
    [
        ("[dog, cat, cow]", [0, 1], ["dog", "cat"]),
        ("[dog, cat, cow]", [1, 3], ["dog", "cow"]),
        ("[dog]", [1], ["dog"]),
        ("[__background__, dog, cat]", [1], ["dog"]),
        ("{1: dog, 2: cat}", [1], ["dog"]),
        ("[dog, cat, cow]", [1, 2], ["dog", "cat"]),
        ("[dog, cat, cow]", [1, 3, 90], None),  # as when Ultralytics writes COCO's own 91 ids
    ],
)
def test_ultralytics_json_counts_from_0_or_1_beside_the_same_yaml(files, names, ids, labels):
    files.write("predictions.json", [{**result(5, n), "file_name": "000005.jpg"} for n in ids])
    yaml = files.write("data.yaml", f"names: {names}")
    if labels:
        assert [row[1] for row in files.detections("predictions.json", names=yaml)] == labels
    else:
        with pytest.raises(InputError, match="do not show whether 'dog' is 0 or 1"):
            files.load(detections="predictions.json", names=yaml)


def test_image_order_follows_coco_ids(files):
    files.write("t.json", coco())
    assert files.load("t.json").image_order.tolist() == [1, 0]
    assert files.load().image_order is None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (coco(bbox=[1, 1, -5, 5]), r"annotation 1 \(image_id 7\): the box is reversed"),
        (coco(bbox=[1, 1]), "annotation 1 .*not 2 numbers"),
        ({**coco(), "categories": []}, "`categories` lacks"),
        (coco(image_id=99), "two of its `images`"),
        ([result(1)], "not truth"),
        ('{\n"a": NaN}', "line 2.*NaN"),
        ('{"images": [', "incomplete"),
        pytest.param('{"a":' + "[" * 200_000, "nests deeper", id="deep"),
    ],
)
def test_coco_faults(files, content, message):
    files.write("t.json", content)
    with pytest.raises(InputError, match=message):
        files.load("t.json")


@pytest.mark.parametrize("names", ["names: [dog, no]", "names:\n  1: no\n  0: dog"])
def test_yolo_data_set(files, names):
    for split in ("train", "val"):
        files.image(f"set/images/{split}/a.jpg")
    files.image("set/images/val/bare.jpg")
    files.write("set/labels/train/a.txt", "0 .5 .5 1 1")
    files.write("set/labels/val/a.txt", f"\ufeff\n1 {YOLO} \r\n\r\n0 .1 .1 .3 .5 .2 .9\n")
    files.write("set/data.yaml", f"path: /wrong\nval: ../nowhere\n{names}")
    for truth in ("set/data.yaml", "set", "set/labels", "set/labels/val"):
        split = files.load(truth, images="set/images/val")
        assert files.rows(split, "truth") == [("a", "no", 0, *CORNERS), ("a", "dog", 0, *CORNERS)]
        assert (split.images.names, split.covered.all(), split.notes) == (["a", "bare"], True, [])
    assert files.truth("set/labels/val", images=None)[0][3:] == CORNERS


def test_yolo_predictions(files):
    files.write("predict/labels/b.txt", f"1 {YOLO} 87.5\n0 .1 .1 .3 .5 .2 .9 0.25")
    names = files.write("coco.names", "dog\ncat\n")
    assert files.detections("predict", names=names) == [
        ("b", "cat", 87.5, *CORNERS),
        ("b", "dog", 0.25, *CORNERS),
    ]
    files.write("t/b.xml", voc(head=size(100, 50)))
    assert files.detections("predict", truth="t", images=None, names=names)[0][3:] == CORNERS
    with pytest.raises(InputError, match="only label ids"):
        files.load("t", "predict")
    files.write("t/b.xml", voc())
    with pytest.raises(InputError, match="--images"):
        files.load("t", "predict", images=None, names=names)


def test_yolo_alone_needs_neither_names_nor_images(files):
    files.write("t/b.txt", f"4 {YOLO}")
    files.write("d/c.txt", f"4 {YOLO} .5")
    split = files.load("t", "d", images=None)
    assert (split.images.names, split.labels, split.covered.all()) == (["b", "c"], ("4",), True)
    assert "thousandths" in split.notes[0]


@pytest.mark.parametrize(
    ("side", "line", "message"),
    [
        ("detections", f"0 {YOLO}", "line 2: has no score.*save_conf"),
        ("truth", f"0 {YOLO} .9", "line 2: .*found 6 values"),
        ("truth", "0 20 25 20 40", "line 2: expected shares"),
        ("truth", "0 nan .5 .2 .2", "line 2: expected shares"),
        ("truth", "0 .5 .5 -.2 .2", "line 2: the box is reversed"),
        ("truth", f"cat {YOLO}", "line 2: expected a number, found 'cat'"),
        ("truth", f"1 {YOLO}", "none for class '1'"),
    ],
)
def test_yolo_faults(files, side, line, message):
    files.write("y/b.txt", "\n" + line)
    with pytest.raises(InputError, match=message):
        files.load(**{side: "y"}, names={0: "cat"})


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "000005,NA,-2.125,-10,5.5,30,45\n",
        "\ufeffImage;Label;Score;X0;Y0;X1;Y1\r\n000005;NA;-2,125;-10;5,5;30;45\r\n;;;;;;\r\n",
        HEADER + '"000005","NA","-2,125","-10","5,5","30","45"',
        "My detections, run 2\n\n" + HEADER + "\n  \n000005,NA,-2.125,-10,5.5,30,45,\n\n",
        "sep=;\ny1;x1;y0;x0;note;score;label;image\n45;30;5.5;-10;a, b;-2.125;NA;000005",
        "file_name\tclass\tname\tconfidence\tx1\ty1\tx2\ty2\nC:\\pics\\000005.JPG\t3\tNA\t-2.125\t-10\t5.5\t30\t45",
        "image, label, score, xmin, ymin, xmax, ymax\r5 , NA , -212.5% , \u221210 , 5.5 , 30 , 45 \r",
    ],
)
def test_csv_spellings(files, text):
    files.write("d.csv", text)
    assert files.detections("d.csv") == [("000005", "NA", -2.125, -10, 5.5, 30, 45)]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("b,cat,1,9,1,2,5", "the box is reversed"),
        ("b,cat,1,NaN,1,2,5", "expected x0 as a number"),
        ("b,cat,1,,1,2,5", "a coordinate is missing"),
        ("b,cat,1,,,,", "a coordinate is missing"),
        ("b,cat,inf,1,1,2,5", "the score is missing or not a finite number"),
        ("b,cat,1,1,1,2e30,5", "a coordinate is over the limit"),
        ('b,cat,1,1,1,"1,234",5', "expected x1 as a number.*1,234"),
        ("b,,1,1,1,2,5", "the label is blank"),
        ("b,cat,0,5,1,1,2,5", "more cells"),
        ("b,cat,0,5,1,5,1,5,2,5", "more cells"),
    ],
)
@pytest.mark.parametrize("before", [0, 3, 4])
def test_csv_faults_name_the_line(files, monkeypatch, row, message, before):
    monkeypatch.setattr(csv, "_CHUNK_CELLS", 16)
    files.write("d.csv", "title\n" + HEADER + "b,cat,1,1,1,2,5\n" * before + row)
    with pytest.raises(InputError, match=rf"d\.csv, line {before + 3}: {message}"):
        files.load(detections="d.csv")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "expected a CSV header"),
        (HEADER.replace(",", ";") + "b;cat;1;1.100;5;1.300;9", "line 2: expected x0 as .*'1.100'"),
        ("image,label,x,y,w,h", "lacks score,x0"),
        (HEADER.encode("utf-16"), "UTF-8"),
    ],
)
def test_csv_that_cannot_be_read(files, content, message):
    files.write("d.csv", content)
    with pytest.raises(InputError, match=message):
        files.load(detections="d.csv")


def test_csv_truth_with_flags_an_empty_image_and_an_empty_box(files):
    files.write("t.csv", "image,label,x0,y0,x1,y1,difficult\n000005\nb,cat,10,5,30,45,TRUE\nb,cat,5,5,5,9,0")
    split = files.load("t.csv")
    assert split.images.names == ["000005", "b"]
    assert files.rows(split, "truth") == [("b", "cat", Flag.IGNORED, *CORNERS)]
    assert split.notes == [f"left out 1 empty box, the first at {files.root}/t.csv, line 4"]


def test_chunks_do_not_change_a_csv(files, monkeypatch):
    random = np.random.default_rng(0)
    rows = [(str(random.choice(["b", "000005"])), f"k{n % 7}", n, *CORNERS) for n in range(50)]
    files.write("d.csv", HEADER + "\n".join(",".join(map(str, row)) for row in rows))
    monkeypatch.setattr(csv, "_CHUNK_CELLS", 32)
    assert files.detections("d.csv") == sorted(rows, key=lambda row: row[0])
