"""`init` on the layouts that users have, and `run --dry-run`."""

import json

import pytest
from PIL import Image

import ctxdask
from ctxdask.cli.demo import write_scenes
from ctxdask.cli.dry_run import describe
from ctxdask.cli.main import main
from tests.workspace import SIZE

XML = (
    "<annotation><object><name>cat</name>"
    "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox></object></annotation>"
)


def coco(number):
    return json.dumps(
        {
            "images": [{"id": number, "file_name": f"{number}.jpg"}],
            "annotations": [{"id": 1, "image_id": number, "category_id": 1, "bbox": [0, 0, 9, 9]}],
            "categories": [{"id": 1, "name": "cat"}],
        }
    )


LAYOUTS = {
    "yolo": (
        {
            **{f"images/{split}/{n}.jpg": None for n, split in enumerate(["train", "val"])},
            **{f"labels/{split}/{n}.txt": "0 .5 .5 .2 .2" for n, split in enumerate(["train", "val"])},
            "data.yaml": "path: /elsewhere\nnames: [cat]",
            "runs/detect/predict/labels/1.txt": "0 .5 .5 .2 .2 .9",
        },
        {"train.images": "images/val", "train.detections": ("runs/detect/predict/labels",), "apply": None},
    ),
    "voc": (
        {
            **{f"JPEGImages/{n}.jpg": None for n in range(3)},
            **{f"Annotations/{n}.xml": XML for n in range(3)},
            **{f"ImageSets/Main/{split}.txt": str(n) for n, split in enumerate(["train", "val", "test"])},
            "ImageSets/Layout/val.txt": "0",
            "all.csv": "image,label,score,x0,y0,x1,y1\n" + "".join(f"{n},cat,.9,0,0,9,9\n" for n in range(3)),
        },
        {"train.list": "ImageSets/Main/val.txt", "apply.list": "ImageSets/Main/test.txt"},
    ),
    "ultralytics json": (
        {
            "valid/images/000005.jpg": None,
            "valid/labels/000005.txt": "0 .5 .5 .2 .2",
            "data.yaml": "val: ../valid/images\nnc: 1\nnames: ['cat']",
            "runs/detect/val/val_batch0_pred.jpg": None,
            "runs/detect/train/args.yaml": "task: detect",
            "runs/detect/val/predictions.json": json.dumps(
                [
                    {
                        "image_id": 5,
                        "file_name": "000005.jpg",
                        "category_id": 1,
                        "bbox": [1, 1, 9, 9],
                        "score": 0.5,
                    }
                ]
            ),
        },
        {"train.detections": ("runs/detect/val/predictions.json",), "train.names": "data.yaml"},
    ),
    "coco": (
        {
            "train2017/1.jpg": None,
            "val2017/2.jpg": None,
            "annotations/instances_train2017.json": coco(1),
            "annotations/instances_val2017.json": coco(2),
        },
        {
            "train.images": "train2017",
            "apply.truth": ("annotations/instances_val2017.json",),
            "rescore": None,
        },
    ),
}
SPLITS = ("train", "valid", "test")
ROW = "0 .5 .5 .2 .2"
TABLE = "filename,width,height,class,xmin,ymin,xmax,ymax\n1.jpg,32,24,cat,1,1,9,9"
for kind, (name, text) in {
    "coco": ("_annotations.coco.json", coco(1)),
    "voc": ("1.xml", XML),
    "csv": ("_annotations.csv", TABLE),
    "darknet": ("1.txt", ROW),
}.items():
    LAYOUTS[f"roboflow {kind}"] = (
        {
            **{f"{split}/{n}.jpg": None for split in SPLITS for n in range(70)},
            **{f"{split}/{name}": text for split in SPLITS},
            "README.roboflow.txt": "3 splits",
        },
        {"train.images": "train", "apply.images": "valid"},
    )
LAYOUTS |= {
    "cvat yolo": (
        {
            **{f"obj_{split}_data/1.jpg": None for split in ("Train", "Validation")},
            **{f"obj_{split}_data/1.txt": ROW for split in ("Train", "Validation")},
            "Train.txt": "data/obj_Train_data/1.jpg",
            "obj.names": "cat",
        },
        {"train.truth": ("obj_Train_data",), "apply.images": "obj_Validation_data"},
    ),
    "cvat coco": (
        {"images/default/1.jpg": None, "annotations/instances_default.json": coco(1)},
        {"train.images": "images/default", "apply": None},
    ),
    "labelimg, by camera": (
        {
            **{f"photos/camera {n}/{m}.jpg": None for n in range(2) for m in range(5)},
            **{f"photos/camera {n}/1.xml": XML for n in range(2)},
        },
        {"train.images": "photos", "train.truth": ("photos",)},
    ),
    "an unlabelled split": (
        {"train/1.jpg": None, "train/1.txt": ROW, "train/classes.txt": "cat", "test/2.jpg": None},
        {"apply.images": "test", "apply.truth": ()},
    ),
}


def write(folder, files):
    for name, text in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text) if text else Image.new("RGB", (32, 24)).save(path)


def test_init_drops_no_split_and_hides_no_error(tmp_path, monkeypatch, capsys):
    write(tmp_path, LAYOUTS["roboflow darknet"][0] | {"valid/1.txt": "0 16 12 8 8"})
    monkeypatch.chdir(tmp_path)
    assert main(["init"]) == 1
    assert "1.txt, line 1: expected shares" in capsys.readouterr().err
    write(tmp_path, {"valid/1.txt": ROW, "found.csv": "image,label,score,x0,y0,x1,y1\n1,cat,high,1,1,9,9"})
    assert main(["init"]) == 0
    assert "found.csv, line 2: expected score" in capsys.readouterr().err
    assert '# images = "test"' in (tmp_path / "job.toml").read_text()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_init_writes_a_job_that_checks_out(tmp_path, monkeypatch, layout):
    files, expected = LAYOUTS[layout]
    write(tmp_path, files)
    monkeypatch.chdir(tmp_path)
    assert main(["init"]) == 0
    job = ctxdask.Job.load("job.toml").model_dump()
    for key, value in expected.items():
        section, _, name = key.partition(".")
        assert (job[section][name] if name else job[section]) == value
    assert main(["run", "job.toml", "--dry-run"]) == 0
    assert not (tmp_path / "out").exists()
    assert main(["init"]) == 1  # it overwrites nothing


def test_a_dry_run_names_the_work_and_does_none(finished):
    assert "Every stage is up to date." in describe(finished.job())
    before = finished.marks()
    assert "  training" in describe(finished.job(rescore__cues=["texture"]))
    write_scenes(finished.folder / "apply", (f"a{n:02}" for n in [*range(0, 48, 2), 1, 3]), size=SIZE)
    lines = list(describe(finished.job()))
    assert {"  apply decoding: 2 images", "  rescoring: 2 images"} <= set(lines)
    assert "  training" not in lines
    assert finished.marks() == before


def test_a_dry_run_keeps_blocks_that_a_run_would_redo(finished):
    job = {"rescore": None, "apply__truth": [], "search__top": 1, "block_size": 1, "output": "single"}
    finished.run(**job)
    for name in set(finished.table("found", "single").image):
        (finished.folder / f"apply/images/{name}.jpg").unlink()

    def files():
        return {path: path.stat().st_mtime_ns for path in (finished.folder / "single").rglob("*")}

    before = files()
    assert any("searching" in line for line in describe(finished.job(**job)))
    assert files() == before


def test_a_dry_run_counts_no_verdict_of_no_as_a_box(fresh):
    (fresh.folder / "round.csv").write_text(
        "image,label,x0,y0,x1,y1,verdict\nt00,car,1,1,20,20,yes\nt01,car,1,1,20,20,no\n"
    )
    lines = describe(fresh.job(train__truth="round.csv", rescore=None, apply=None))
    assert ["car", "1"] in [line.split() for line in lines]
