"""A rerun redoes exactly what depends on a change."""

import shutil

import pandas as pd
import pytest

from ctxdask.cli.demo import write_scenes
from ctxdask.core.boxes import pairwise_iou
from tests.workspace import SIZE, assert_same_results

RESCORED = {"apply/scored", "apply/rescored", "apply/rescored_metrics"}
FOUND = {"apply/candidates", "apply/found", "apply/found_metrics"}
CORNERS = ["x0", "y0", "x1", "y1"]


def edit_first_row(path, column, change=12):
    table = pd.read_csv(path)
    table.loc[table[column].first_valid_index(), column] += change
    table.to_csv(path, index=False)


def test_nothing_changed(finished):
    assert finished.rerun() == {}


@pytest.mark.parametrize(
    ("overrides", "redone"),
    [
        ({"search__top": 3}, {"apply/found"}),
        ({"search__per_image": 1}, FOUND),
        ({"search__theta": 0.3}, {"model/search", *FOUND}),
        ({"rescore__cues": ["geometry"]}, {"model/rescore", *RESCORED}),
        ({"search__words": 30}, {"model/sift", "model/search", "train/words", "apply/words", *FOUND}),
    ],
)
def test_a_changed_setting(finished, overrides, redone):
    assert finished.rerun(**overrides).keys() - {"train/decoded", "apply/decoded"} == redone


def test_changed_detections_redo_one_block(finished):
    edit_first_row(finished.folder / "apply/detections.csv", "score", 0.01)
    assert finished.rerun() == dict.fromkeys({"apply/detections", *RESCORED}, 1)


def test_changed_labels_decode_nothing(finished):
    edit_first_row(finished.folder / "train/truth.csv", "x1")
    assert finished.rerun().keys() == {"train/truth", "model/rescore", "model/search", *RESCORED, *FOUND}
    assert not any(group.endswith("decoded") for group in finished.rerun(labels=["car"]))


def test_a_grown_collection_decodes_only_new_and_changed_images(finished):
    write_scenes(finished.folder / "apply", (f"a{n:02}" for n in [*range(0, 46, 2), 1, 25, 99]), size=SIZE)
    shutil.copy(finished.folder / "apply/images/a46.jpg", finished.folder / "apply/images/a10.jpg")
    made = finished.rerun()
    assert (made["apply/decoded"], made["apply/words"]) == (1, 1)
    assert not any(group.startswith(("train", "model")) for group in made)
    finished.run(output="anew")
    assert_same_results(finished.output, finished.folder / "anew")


def test_more_training_images_keep_the_index(finished):
    write_scenes(finished.folder / "train", (f"t{number:02}" for number in range(44)), size=SIZE)
    made = finished.rerun()
    assert made["train/words"] == 1
    assert not made.keys() & {"model/sift", "apply/words", "apply/decoded"}


def test_a_second_round_decodes_nothing_and_leaves_out_judged_boxes(fresh):
    seeds = pd.read_csv(fresh.folder / "apply/truth.csv").dropna().groupby("label").head(3)
    seeds.to_csv(fresh.folder / "seeds.csv", index=False)
    rounds = {"rescore": None, "apply__truth": [], "train__images": "apply/images", "train__complete": False}
    fresh.run(**rounds, train__truth="seeds.csv")
    (fresh.folder / "round.csv").write_text(fresh.command("query", "out", "found", "--format", "csv").stdout)
    verdicts = pd.read_csv(fresh.folder / "round.csv")
    verdicts["verdict"] = ["yes", "no", ""] * 10
    verdicts.to_csv(fresh.folder / "round.csv", index=False)

    # Any image that was decoded again would now fail.
    for path in (fresh.folder / "apply/images").iterdir():
        shutil.copystat(path, fresh.folder / "seeds.csv")
        path.write_bytes(bytes(path.stat().st_size))
        shutil.copystat(fresh.folder / "seeds.csv", path)
    assert fresh.run(**rounds, train__truth=["seeds.csv", "round.csv"])["failed"] == {"train": 0, "apply": 0}

    judged = pd.concat([seeds, verdicts[verdicts.verdict != ""]])
    pairs = fresh.table("found").merge(judged, on=["image", "label"], suffixes=("", "_judged"))
    ious = pairwise_iou(
        pairs[CORNERS].to_numpy(), pairs[[f"{c}_judged" for c in CORNERS]].to_numpy()
    ).diagonal()
    assert len(fresh.table("found")) == 30
    assert (ious < 0.5).all()
