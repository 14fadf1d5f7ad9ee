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
