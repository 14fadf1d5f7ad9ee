"""Awkward inputs through a whole job. tests/formats has each reader's, and tests/jobs the faults."""

import json

import pandas as pd
import pytest
from PIL import Image

from ctxdask.core.boxes import CORNERS
from ctxdask.report.summary import summary_lines


def add_rows(workspace, name, *rows):
    with (workspace.folder / f"{name}.csv").open("a") as file:
        file.writelines(f"{row}\n" for row in rows)


def test_thin_labels_and_failed_images_are_spoken_of(finished):
    add_rows(finished, "train/truth", "t00,once,5,5,30,30", *(f"t{n:02},missed,5,5,30,30" for n in range(20)))
    add_rows(finished, "train/detections", "t00,once,.9,5,5,30,30")
    add_rows(finished, "train/detections", *(f"t{n:02},missed,.{n},90,70,120,99" for n in range(1, 20)))
    for label in ("once", "missed"):
        add_rows(
            finished, "apply/detections", *(f"a{2 * n:02},{label},.{n},{n}0,9,99,99" for n in range(1, 9))
        )
    (finished.folder / "apply/images/a02.jpg").write_bytes(b"")
    metrics, table = finished.run(search=None), finished.table("rescored")
    for label in ("once", "missed"):
        assert table[table.label == label].detector_score.tolist() == [n / 10 for n in range(8, 0, -1)]
    notes = json.loads((finished.output / ".ctxdask/run.json").read_text())["notes"]
    assert any("order is kept for 'missed', 'once'" in note for note in notes)
    assert "1 of 64 images failed" in "\n".join(summary_lines(metrics, "out"))


def test_percentages_a_turned_image_and_a_spreadsheets_csv_change_nothing(clean, finished):
    for name in ("train", "apply"):
        path = finished.folder / name / "detections.csv"
        rows = pd.read_csv(path).eval("score = score * 100").rename(columns=str.upper)
        rows.iloc[:, ::-1].to_csv(path, sep=";", decimal=",", index=False, encoding="utf-8-sig")
    path, exif = finished.folder / "apply/images/a04.jpg", Image.Exif()
    exif[0x0112] = 6
    with Image.open(path) as image:
        turned = image.transpose(Image.Transpose.ROTATE_90)
    turned.save(path, "PNG", exif=exif)
    finished.run(search=None)
    ours, theirs = (
        w.table("rescored").set_index(["image", "label", *CORNERS]).score for w in (finished, clean)
    )
    assert ours.to_dict() == pytest.approx(theirs.to_dict(), abs=0.02)


@pytest.mark.parametrize("flag", ["difficult", "iscrowd"])
def test_flagged_truth_is_neither_learned_from_nor_missed(clean, finished, flag):
    for name, image in (("train", "t00"), ("apply", "a00")):
        path = finished.folder / name / "truth.csv"
        pd.read_csv(path).assign(**{flag: 0}).to_csv(path, index=False)
        add_rows(finished, f"{name}/truth", f"{image},car,0,0,3,3,1")
    ours, theirs = finished.run(search=None)["rescore"], clean.metrics()["rescore"]
    assert ours["before"] == theirs["before"]
    assert ours["training"]["before"] == theirs["training"]["before"]
    assert ours["after"]["labels"] == pytest.approx(theirs["after"]["labels"], abs=1e-9)


def test_apply_reads_ids_as_train_settled_them_also_through_a_model(clean, finished):
    labels = sorted(set(pd.read_csv(finished.folder / "train/truth.csv").label))
    (finished.folder / "data.yaml").write_text(f"names: {[*labels, 'never found']}")
    for name in ("train", "apply"):
        results = [
            {
                "image_id": row.image,
                "category_id": labels.index(row.label) + 1,
                "bbox": [row.x0, row.y0, row.x1 - row.x0, row.y1 - row.y0],
                "score": row.score,
            }
            for row in pd.read_csv(finished.folder / name / "detections.csv").itertuples()
        ]
        (finished.folder / f"{name}.json").write_text(json.dumps(results))
    apply = {"search": None, "apply__detections": "apply.json", "apply__truth": []}
    finished.run(**apply, train__detections="train.json", train__names="data.yaml")
    finished.run(**apply, train=None, model="out", output="again")
    expected = clean.table("rescored").label.value_counts().to_dict()
    for output in ("out", "again"):
        assert finished.table("rescored", output).label.value_counts().to_dict() == expected


def test_labels_that_lvis_did_not_check_are_neither_learned_against_nor_false(finished):
    for name in ("train", "apply"):
        rows = pd.read_csv(finished.folder / name / "truth.csv").dropna()
        labels = sorted(set(rows.label))
        names = sorted(path.stem for path in (finished.folder / name / "images").iterdir())
        unchecked = names[::3]
        rows = rows[~rows.image.isin(unchecked) | (rows.label != "car")]
        absent = {
            image: [label for label in labels if label != "car" or image not in unchecked] for image in names
        }
        content = {
            "images": [{"id": image, "neg_category_ids": absent[image]} for image in names],
            "categories": [{"id": label, "name": label} for label in labels],
            "annotations": [
                {"image_id": r.image, "category_id": r.label, "bbox": [r.x0, r.y0, r.x1 - r.x0, r.y1 - r.y0]}
                for r in rows.itertuples()
            ],
        }
        (finished.folder / f"{name}.json").write_text(json.dumps(content))
        (finished.folder / f"{name}-coco.json").write_text(
            json.dumps(content).replace("neg_category", "other")
        )
    lvis, coco = (
        finished.run(train__truth=f"train{kind}.json", apply__truth=f"apply{kind}.json", search__top=100)
        for kind in ("", "-coco")
    )
    for job in ("rescore", "search"):
        assert lvis[job]["after"]["labels"]["car"] > coco[job]["after"]["labels"]["car"] + 0.05
