"""The table `refined`, thresholds, and what [apply] computes, in whole jobs."""

import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import ctxdask
from ctxdask.cli.main import main
from ctxdask.core.boxes import CORNERS
from ctxdask.report import show
from tests.workspace import SIZE, Workspace


@pytest.fixture(scope="module")
def job(indexed, tmp_path_factory):
    """The default job, for a detector that draws its boxes too low and misses every other object."""
    job = Workspace(
        shutil.copytree(indexed.folder, tmp_path_factory.mktemp("refined") / "job"), indexed.client
    )
    for path in job.folder.glob("*-detections.csv"):
        rows = pd.read_csv(path)[::2]
        rows.assign(y0=0.8 * rows["y0"] + 0.2 * rows["y1"]).round(2).to_csv(path, index=False)
    job.run()
    return job


@pytest.fixture
def decoded(job, tmp_path):
    """The same model on images, in small blocks, with a broken image and a label that it lacks."""
    copy = Workspace(shutil.copytree(job.folder, tmp_path / "job"), job.client)
    (copy.folder / "images/a01.jpg").write_text("broken")
    with (copy.folder / "apply-detections.csv").open("a") as file:
        file.write("a00,kite,0.5,10,10,40,40\na00,kite,0.4,10,10,40,41\n")
    keys = {"apply__images": "images", "apply__index": None, "block_size": 5}
    copy.run(**keys, train=None, search=None, model="out", output="new")
    return copy


def test_each_row_says_where_it_came_from(job):
    rescored, refined = job.table("rescored"), job.table("refined")
    assert len(rescored) == len(pd.read_csv(job.folder / "apply-detections.csv"))
    assert {"moved", "added"} <= set(refined["change"])
    added = refined["change"] == "added"
    assert (refined["detection"] == -1).equals(added)
    assert refined["detector_score"].isna().equals(added)
    rescored["detection"] = rescored.groupby("image").cumcount()
    pairs = refined[~added].merge(
        rescored, on=["image", "detection", "label", "detector_score"], validate="1:1"
    )
    assert len(pairs) == (~added).sum()
    same = np.all([pairs[f"{corner}_x"] == pairs[f"{corner}_y"] for corner in CORNERS], axis=0)
    np.testing.assert_array_equal(same, pairs["change"] == "kept")
    metrics = job.metrics()
    assert metrics["refine"]["training"]["gain"] >= metrics["rescore"]["training"]["gain"]
    assert metrics["refine"]["rows"] == len(refined)


def test_the_model_gives_the_jobs_numbers(job):
    model = ctxdask.load_model(job.output)
    given = pd.read_csv(job.folder / "apply-detections.csv").query("image == 'a03'")
    inputs = (
        np.asarray(Image.open(job.folder / "images/a03.jpg")),
        given[CORNERS],
        given.score,
        given.label,
    )
    boxes, scores, labels = model.refine(*inputs)
    rows = ctxdask.table(job.output, "refined", image="a03")
    np.testing.assert_array_equal(np.column_stack([boxes, scores]), rows[[*CORNERS, "score"]])
    assert labels == rows["label"].tolist()
    rescored = ctxdask.table(job.output, "rescored", image="a03")
    np.testing.assert_array_equal(np.sort(model.rescore(*inputs))[::-1], rescored["score"])
    assert "kite" in model.refine(inputs[0], [[5, 5, 30, 30]], [0.5], "kite")[2]
    assert model.prior(inputs[0], "car").shape == (6, 60, 80)


def test_blocks_change_nothing_and_failed_images_and_new_labels_are_kept(job, decoded):
    rows, given = decoded.table("refined", "new"), pd.read_csv(decoded.folder / "apply-detections.csv")
    odd = "image == 'a01' or label == 'kite'"
    assert rows.query(odd)["change"].tolist() == ["kept"] * len(given.query(odd))
    others = "image not in ('a00', 'a01')"
    tables = (table.query(others).reset_index(drop=True) for table in (rows, job.table("refined")))
    pd.testing.assert_frame_equal(*tables, check_exact=True)


def test_apply_computes_only_the_layers_of_the_kept_cues(fresh):
    for path in fresh.folder.glob("train/images/*"):
        Image.new("RGB", SIZE, "grey").save(path)  # so that no map is of use
    dropped = fresh.run(search=None)["rescore"]["training"]["dropped"]
    tree = ctxdask.open(fresh.output)
    maps = {"geometry", "texture", "colour", "edges"}
    assert maps <= set(tree["train"].children)
    assert maps & set(tree["apply"].children) == set(tree["model/rescore"].attrs["layers"]) < maps
    assert not fresh.table("rescored")[[f"part_{cue}" for cue in dropped]].to_numpy().any()


@pytest.mark.parametrize("name", ["rescored", "refined"])
def test_threshold_best(job, capsys, name):
    model, rows = ctxdask.load_model(job.output), job.table(name)
    thresholds = model.thresholds if name == "rescored" else model.refined_thresholds
    expected = rows[rows["score"] >= rows["label"].map(thresholds)]["score"]
    assert 3 < len(expected) < len(rows)
    for top, count in ([], None), (["--top", "3"], 3):
        assert main(["query", str(job.output), name, "--threshold", "best", "--format", "csv", *top]) == 0
        np.testing.assert_allclose(
            pd.read_csv(io.StringIO(capsys.readouterr().out))["score"], expected[:count]
        )
    assert main(["query", str(job.output), "found", "--threshold", "best"]) == 1
    assert "no thresholds" in capsys.readouterr().err


def test_exports_show_and_the_report_serve_it(job, capsys, tmp_path, monkeypatch):
    query, count = ["query", str(job.output), "refined"], len(job.table("refined"))
    assert main([*query, "--format", "coco"]) == 0
    assert len(json.loads(capsys.readouterr().out, parse_constant=pytest.fail)) == count
    for kind in "table", "csv", "voc", "yolo", "parquet":
        assert main([*query, "--format", kind, "--to", str(tmp_path / kind)]) == 0
    assert len(pd.read_parquet(tmp_path / "parquet")) == count
    titles, sheet = [], show.sheet
    monkeypatch.setattr(show, "sheet", lambda panels: titles.extend(t for t, _ in panels) or sheet(panels))
    assert main(["show", str(job.output), "a03", "--to", str(tmp_path / "sheet.png")]) == 0
    assert titles[2].startswith("Refined")
    assert "Boxes that refinement moved" in (job.output / "report.html").read_text()


def test_a_model_without_deep_features_says_that_it_cannot_refine(clean, tmp_path):
    with pytest.raises(ctxdask.CtxdaskError, match="cannot refine"):
        ctxdask.load_model(clean.output).refine(np.zeros((9, 9, 3), np.uint8), [], [], [])
    with pytest.raises(ctxdask.CtxdaskError, match="cannot refine"):
        clean.run(train=None, model="out", output=tmp_path / "out", rescore={"refine": True})
