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


@pytest.mark.parametrize("layout", LAYOUTS)
def test_init_writes_a_job_that_checks_out(tmp_path, monkeypatch, layout):
    files, expected = LAYOUTS[layout]
    for name, text in files.items():
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text) if text else Image.new("RGB", (32, 24)).save(path)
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
