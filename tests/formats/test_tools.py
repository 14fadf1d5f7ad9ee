"""Files as particular tools write them."""

import bz2
import gzip
import json
import lzma
import zipfile

import numpy as np
import pandas as pd
import pyarrow
import pytest

from ctxdask.core.boxes import Flag
from ctxdask.core.errors import InputError
from ctxdask.metrics.evaluation import evaluate
from ctxdask.metrics.settings import EvaluateSettings

CORNERS = (10, 5, 30, 45)
BOX = "0.2 0.5 0.2 0.8"
POLYGON = ".1 .1 .3 .1 .3 .9 .1 .9"
POSE_2D, POSE_3D = f"{BOX} .15 .2 .25 .8", f"{BOX} .15 .2 .9 0 0 .1 .25 .8 .7"
CSV = "image,label,score,x0,y0,x1,y1\n{},cat,0.5,10,5,30,45\n"
FOUND = [("b", "cat", 0.5, *CORNERS)]


def coco(*annotations, image=(), categories=("cat", "dog")):
    return {
        "images": [{"id": 1, "file_name": "b.png", **dict(image)}, {"id": 2, "file_name": "000005.jpg"}],
        "categories": [{"id": n, "name": name} for n, name in enumerate(categories, 1)],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [10, 5, 20, 40], **a} for a in annotations],
    }


@pytest.mark.parametrize("shape", [BOX, POLYGON, POSE_2D, POSE_3D])
def test_ultralytics_rows_of_every_task(files, shape):
    for tail in ("0.5", "0.5 7"):
        files.write("d/b.txt", f"0 {shape} {tail}\n" * 2)  # a second run appends
        assert files.detections("d", names={0: "cat"}) == FOUND
    for rows in (f"0 {shape} 1\n0 {shape} 2", f"0 {shape} 340\n0 {shape} 351"):
        files.write("d/b.txt", rows)
        with pytest.raises(InputError, match="no score"):
            files.load(detections="d")


def test_whole_percentages_are_scores(files):
    files.write("d/b.txt", f"0 {BOX} 90\n1 {BOX} 35")
    assert [row[2] for row in files.detections("d")] == [90, 35]


@pytest.mark.parametrize(
    ("row", "yaml"),
    [
        (POSE_2D, ""), (f"{BOX} .15 .2 2 0 0 0", ""), (f"{BOX} .9 .9 .95 .95", "kpt_shape: [2, 2]"),
        (POLYGON, "kpt_shape: [17, 3]"), (f"{BOX} 0", ""),
    ],
)  # fmt: skip
def test_yolo_labels_of_poses_and_tracks(files, row, yaml):
    files.write("labels/b.txt", f"0 {row}")
    files.write("data.yaml", f"names: [cat]\n{yaml}")
    for truth in ("labels", "data.yaml"):
        assert files.truth(truth) == [("b", "cat", Flag.COUNTED, *CORNERS)]


def test_oriented_boxes_are_never_taken_for_poses(files):
    random = np.random.default_rng(0)
    for _ in range(100):
        turn = np.exp(1j * random.uniform(0, 7)) * (
            random.uniform(0.02, 0.2, 2) @ [[1, -1, -1, 1], [1j, 1j, -1j, -1j]]
        )
        points = np.column_stack([turn.real, turn.imag]) + random.uniform(0.3, 0.7, 2)
        files.write("t/b.txt", " ".join(map(str, [0, *points.ravel()])))
        bounds = np.hstack([points.min(axis=0), points.max(axis=0)]) * [100, 50, 100, 50]
        assert files.truth("t")[0][3:] == pytest.approx(bounds, abs=1e-5)


def test_cvats_yolo_folder(files):
    for split in ("train", "valid"):
        files.image(f"set/obj_{split}_data/test.jpg")
        files.write(f"set/obj_{split}_data/test.txt", f"{int(split == 'valid')} {BOX}")
        files.write(f"set/{split}.txt", f"data/obj_{split}_data/test.jpg")
    files.write("set/obj.names", "dog\ncat")
    assert files.truth("set", images="set/obj_valid_data") == [("test", "cat", 0, *CORNERS)]
    assert len(files.truth("set", images="set")) == 2


@pytest.mark.parametrize(
    "annotation",
    [
        {"bbox": [0, 15, 40, 20], "attributes": {"rotation": 270.0}},
        {"attributes": ["rotation"]},
        {"bbox": [], "segmentation": [[10, 5, 30, 5, 20, 20], [12, 40, 14, 45, 16, 40]]},
    ],
)
def test_coco_shapes_give_their_upright_box(files, annotation):
    files.write("t.json", coco(annotation))
    assert files.truth("t.json") == [("b", "cat", Flag.COUNTED, *CORNERS)]


def test_ultralytics_json_of_oriented_boxes(files):
    files.write(
        "d.json", [{"image_id": "b", "category_id": 1, "score": 0.5, "poly": [10, 5, 30, 9, 28, 45, 11, 40]}]
    )
    assert files.detections("d.json", names={1: "cat"}) == FOUND


@pytest.mark.parametrize(("category", "images"), [(0, ["000005", "b"]), (3, ["000005", "b"]), (2, ["b"])])
def test_a_camera_trap_frame_without_a_box_is_empty_only_if_it_says_so(files, category, images):
    boxless = {"image_id": 2, "category_id": category, "bbox": None}
    files.write("t.json", coco({}, boxless, categories=("cat", "dog", "empty")))
    split = files.load("t.json")
    assert (split.images.names, len(split.truth), len(split.notes)) == (images, 1, 1)


def test_megadetector(files):
    found = [{"category": n, "conf": 0.5, "bbox": [0.1, 0.1, 0.2, 0.8]} for n in "19"]
    images = [
        {"file": "000005.jpg", "failure": "access", "detections": None},
        {"file": "b.png", "detections": found},
    ]
    files.write("md.json", {"info": {}, "images": images, "detection_categories": {"1": "animal"}})
    files.write("t.json", coco({}))
    split = files.load("t.json", "md.json", rename={"cat": "animal"})
    assert files.rows(split, "detections") == [("b", "animal", 0.5, *CORNERS)]
    assert split.labels == ("animal",)
    assert "1 detection of a category" in split.notes[0]
    assert split.notes[1].endswith("failed on 1 image: '000005.jpg'")
    with pytest.raises(InputError, match="--images"):
        files.load("t.json", "md.json", images=None)
    with pytest.raises(InputError, match="not truth"):
        files.load("md.json")


@pytest.mark.parametrize(("other", "known"), [("0.1,0.1,0.3,0.9", True), ("0.1,0.1,0.32,0.9", False)])
def test_a_size_is_implied_only_where_boxes_coincide_on_every_image(files, other, known):
    files.write("t.csv", CSV.format("a") + "b,cat,1,10,5,30,45")
    files.write("d.csv", f"image,label,score,x0,y0,x1,y1\na,cat,1,0.1,0.1,0.3,0.9\nb,cat,1,{other}")
    if known:
        assert files.detections("d.csv", truth="t.csv", images=None)[1][3:] == CORNERS
    else:
        with pytest.raises(InputError, match="--images"):
            files.load("t.csv", "d.csv", images=None)


@pytest.mark.parametrize(("negative", "partial", "value"), [([], [], 1), ([2], [], 0.75), ([2], [2], 1)])
@pytest.mark.parametrize("only_detected", [True, False])
def test_lvis_scores_a_label_only_where_it_was_checked(files, negative, partial, value, only_detected):
    image = {"neg_category_ids": negative, "not_exhaustive_category_ids": partial}
    files.write("t.json", coco({}, {"image_id": 2, "category_id": 2}, image=image))
    files.write("d.csv", CSV.format("b") + "b,dog,0.9,50,5,120,45\n000005,dog,0.5,10,5,30,45")
    split = files.load("t.json", "d.csv").with_unchecked_ignored(only_detected=only_detected)
    for protocol in ("coco", "voc12"):
        assert (
            evaluate(split.truth, split.detections, 2, 2, EvaluateSettings(protocol=protocol)).mean == value
        )


@pytest.mark.parametrize(
    "name",
    [
        "/data/local-files/?d=set%2Fb.png", "/data/upload/3/0a1b2c3d-b.png", "images\\0a1b2c3d__b.png",
        "https://example.org/b.png?token=1",
    ],
)  # fmt: skip
def test_label_studios_file_names(files, name):
    files.write("t.json", coco({}, image={"file_name": name}))
    assert files.truth("t.json")[0][0] == "b"


@pytest.mark.parametrize(
    "text",
    [
        "ImageID,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf\nb,cat,1,0.1,0.3,0.1,0.9,-1",
        "filename,width,height,class,xmin,ymin,xmax,ymax\nb.png,100,50,cat,10,5,30,45",
        "filename,width,height,class,xmin,ymin,xmax,ymax\nb.png,20,40,cat,10,5,30,45",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\ncat,10,5,20,40,b,100,50",
        "image,class,x_center,y_center,width,height\nb,cat,0.2,0.5,0.2,0.8",
    ],
)
def test_other_tools_tables(files, text):
    files.write("t.csv", text)
    assert files.truth("t.csv") == [("b", "cat", Flag.COUNTED, *CORNERS)]


def test_a_table_that_states_another_size(files):
    files.write("t.csv", "filename,width,height,class,xmin,ymin,xmax,ymax\nb.png,200,100,cat,20,10,60,90")
    with pytest.raises(InputError, match=r"t\.csv: states 200x100 for b\.png, which is 100x50"):
        files.load("t.csv")


def write_table(files, name, text):
    packers = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "csv": bytes}
    packers["zst"] = lambda data: pyarrow.compress(data, "zstd", asbytes=True)
    if name.endswith(".parquet"):
        pd.read_csv(files.write(name, text), dtype={"label": "category"}).to_parquet(files.path(name))
    elif name.endswith(".zip"):
        with zipfile.ZipFile(files.path(name), "w") as archive:
            archive.writestr("inner", text)
    else:
        files.write(name, packers[name.rpartition(".")[2]](text.encode()))


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "csv.bz2", "csv.xz", "csv.zst", "csv.zip", "parquet"])
def test_tables_alone_in_a_folder_and_by_a_glob(files, suffix):
    write_table(files, f"d/day 1/part-0.{suffix}", CSV.format("000005"))
    write_table(files, f"d/day 2/part-0.{suffix}", CSV.format("b"))
    write_table(files, f"d/day 2/part-1.{suffix}", CSV.partition("\n")[0])
    files.write("d/_SUCCESS", "")
    assert files.detections(f"d/day 2/part-0.{suffix}") == FOUND
    for pattern in ("d", f"d/*/*.{suffix}"):
        assert files.detections(pattern) == [("000005", *FOUND[0][1:]), *FOUND]
    assert len(files.truth("d")) == 2
    with pytest.raises(InputError, match="no file matches"):
        files.load(detections="d/*.tsv")
    if suffix != "csv":
        files.write(f"cut.{suffix}", files.path(f"d/day 2/part-0.{suffix}").read_bytes()[:-12])
        with pytest.raises(InputError, match="cannot be"):
            files.load(detections=f"cut.{suffix}")


def test_compressed_json_and_a_bomb(files):
    write_table(files, "t.json.gz", json.dumps(coco({})))
    assert len(files.truth("t.json.gz")) == 1
    write_table(files, "d.csv.gz", CSV.format("b") + "x" * 2**25)
    with pytest.raises(InputError, match="limit of 200 times"):
        files.load(detections="d.csv.gz")


def test_notes_on_many_files_are_capped(files):
    for n in range(30):
        files.write(f"d/{n}.csv", CSV.format("b") + "b,cat,1,5,5,5,9")
    assert files.load(detections="d").notes[10:] == ["and 20 more notes on these files"]


def test_truth_that_no_detector_could_find_is_left_out(files):
    files.write("t.csv", CSV.format("b") + "b,cat,1,10,5,30,45\nb,cat,1,100,5,130,45\nb,dog,1,10,5,30,45")
    split = files.load("t.csv")
    assert [row[1] for row in files.rows(split, "truth")] == ["cat", "dog"]
    assert split.notes == [
        "left out 1 true box, repeated exactly, on 'b'",
        "left out 1 true box, wholly outside the image, on 'b'",
    ]


def test_letter_case_counts_only_if_a_list_of_names_has_both(files):
    files.write("t.csv", CSV.format("b").replace("cat", "Cat"))
    files.write("d.csv", CSV.format("b"))
    split = files.load("t.csv", "d.csv")
    assert (split.labels, split.notes) == (("Cat",), ["letter case is disregarded: 'cat' as 'Cat'"])
    files.write("wide.csv", CSV.format("b").replace("cat", "\uff43at"))
    assert files.load("t.csv", "wide.csv").labels == ("Cat",)
    assert files.load(detections="d.csv", like=split.conventions).labels == ("Cat",)
    assert files.load("t.csv", "d.csv", names={0: "cat", 1: "Cat"}).labels == ("Cat", "cat")
    files.write("t.json", coco({}, {"category_id": 2}, categories=("a", "A")))
    assert files.load("t.json").labels == ("A", "a")


def test_a_skipped_box_is_judged_but_neither_right_nor_wrong(files):
    files.write("v.csv", "image,label,x0,y0,x1,y1,verdict\nb,cat,10,5,30,45,Skip")
    split = files.load("v.csv")
    assert (split.truth.flag.tolist(), split.partial.tolist()) == ([Flag.IGNORED], [True])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t/b.json", {"version": "5", "shapes": [], "imagePath": "b.png"}, "LabelMe JSON.*COCO"),
        ("t.json", [{"id": 1, "annotations": [{"result": [{"from_name": "label"}]}]}], "Label Studio.*COCO"),
        ("t.json", [{"image": "b.png", "annotations": [{"coordinates": {"x": 1}}]}], "Create ML"),
        ("t.xml", '<?xml version="1.0"?>\n<annotations>\n <version>1.1</version>', "CVAT XML.*COCO"),
        ("t/b.txt", "Car 0.00 0 -1.58 587 173 614 200 1.65 1.67 3.64 -0.65 1.71 46.7 -1.59 0.9\n", "KITTI"),
        ("t/gt/gt.txt", "1,1,912,484,97,109,0,7,1\n", "MOT"),
        ("t.txt", "1,-1,794.2,47.5,71.2,174.8,67.5,-1,-1,-1\n", "MOT"),
        ("t.jsonl", '{"file_name": "b.png"}', "JSON Lines"),
        ("t.json", '{"file_name": "b.png"}\n{"file_name": "c.png"}', "JSON Lines"),
    ],
)
@pytest.mark.parametrize("side", ["truth", "detections"])
def test_a_format_that_is_not_read_is_named(files, name, content, message, side):
    files.write(name, content)
    with pytest.raises(InputError, match=f"this is {message}"):
        files.load(**{side: name.partition("/")[0]})


@pytest.mark.parametrize("label", ["cat", "5"])
def test_a_text_file_of_pixels_for_each_image_is_named(files, label):
    files.write("d/b.txt", f"{label} 0.9 10 5 30 45")
    with pytest.raises(InputError, match=r"a text file for each image.*CSV"):
        files.load(detections="d")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("classes.txt", "狗"), ("data.yaml", "names: [狗]"), ("t/b.xml", "<annotation>狗</annotation>"),
        ("t/b.xml", '<?xml version="1.0" encoding="gb2312"?><annotation>狗</annotation>'),
    ],
)  # fmt: skip
def test_text_in_another_encoding_is_named(files, name, text):
    files.write("t/b.txt", f"0 {BOX}")
    files.write(name, text.encode("gbk"))
    with pytest.raises(InputError, match=f"{name}: not UTF-8"):
        files.load("t")
