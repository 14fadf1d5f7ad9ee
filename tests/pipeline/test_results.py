"""A whole job gives good results, and the same ones however it is divided."""

import json
import shutil

import cv2
import distributed
import numpy as np
import pandas as pd
import pytest
import xarray
from threadpoolctl import threadpool_info, threadpool_limits

import ctxdask
from ctxdask.formats.images import decode_image
from tests.workspace import assert_same_results


def test_context_improves_the_detector(clean):
    metrics = clean.metrics()["rescore"]
    assert metrics["after"]["mean"] > metrics["before"]["mean"] + 0.05
    assert metrics["interval"]["mean"][0] > 0


def test_rescoring_keeps_every_box(clean):
    given = pd.read_csv(clean.folder / "apply/detections.csv")
    kept = clean.table("rescored").assign(score=lambda table: table.detector_score)[given.columns]
    assert sorted(kept.itertuples(index=False)) == sorted(given.itertuples(index=False))


@pytest.mark.parametrize("name", ["train", "apply", "model"])
def test_each_store_loads_in_plain_xarray(clean, name):
    tree = xarray.open_datatree(clean.output / f"{name}.zarr").load()
    assert tree.children
    assert all("long_name" in array.attrs for node in tree.subtree for array in node.data_vars.values())


def test_results_name_their_model(clean):
    tree = ctxdask.open(clean.output)
    assert tree["apply/rescored"].attrs["model"] == tree["model/rescore"].attrs["identity"]
    assert tree["apply/found"].attrs["model"] == clean.metrics()["search"]["model"]
    np.testing.assert_array_equal(tree["apply/found"]["score"], clean.table("found").score)


def test_blocks_workers_and_threads_change_nothing(clean, fresh):
    options = {
        "n_workers": 1,
        "threads_per_worker": 3,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        ctxdask.run(fresh.job(block_size=5), client)
    assert_same_results(fresh.output, clean.output)
    assert fresh.metrics() == clean.metrics()


@pytest.mark.parametrize("method", ["auto", "ess"])
@pytest.mark.parametrize("top", [1, 4])
def test_the_shared_threshold_loses_no_box(clean, finished, method, top):
    metrics = finished.run(apply__truth=[], search__top=top, search__method=method)
    expected = clean.table("found").groupby("label").head(top).reset_index(drop=True)
    pd.testing.assert_frame_equal(finished.table("found"), expected, check_exact=True)
    assert metrics["search"]["work"]["pairs"] == 24 * 3


def test_removing_the_best_images_brings_discarded_ones_back(finished):
    finished.run(search__top="all")
    everything = finished.table("found")
    finished.run(apply__truth=[], search__top=2)
    removed = set(finished.table("found").image)
    for name in removed:
        (finished.folder / f"apply/images/{name}.jpg").unlink()
    finished.run(apply__truth=[], search__top=2)
    expected = everything[~everything.image.isin(removed)].groupby("label").head(2).reset_index(drop=True)
    pd.testing.assert_frame_equal(finished.table("found"), expected, check_exact=True)


def test_a_model_in_memory_gives_the_jobs_numbers(clean):
    model = ctxdask.load_model(clean.output / "model.zarr")
    rescored, best = clean.table("rescored"), clean.table("found").iloc[0]
    rgb = decode_image((clean.folder / f"apply/images/{best.image}.jpg").read_bytes())
    rows = rescored[rescored.image == best.image]
    scores = model.rescore(rgb, rows[["x0", "y0", "x1", "y1"]], rows.detector_score, rows.label)
    np.testing.assert_array_equal(scores, rows.score)
    found = model.search(rgb)
    assert (found.labels[0], found.scores[0]) == (best.label, best.score)
    assert found.boxes[0].tolist() == [best.x0, best.y0, best.x1, best.y1]
    assert model.prior(rgb, "person").shape == (6, 60, 80)
    assert model.rescore(rgb, [], [], []).shape == (0,)
    low, high = model.rescore(rgb, [[0, 0, 9, 9], [9, 9, 20, 20]], [0.3, 0.31], "zebra")
    assert 0 < low < high < 1


def test_a_label_that_training_lacks_keeps_its_boxes_and_their_order(clean, finished):
    path = finished.folder / "train/truth.csv"
    truth = pd.read_csv(path)
    truth.loc[truth.label == "boat", truth.columns[1:]] = None
    truth.to_csv(path, index=False)
    metrics = finished.run(search=None)["rescore"]
    assert len(finished.table("rescored")) == len(clean.table("rescored"))
    assert metrics["after"]["labels"]["boat"] == metrics["before"]["labels"]["boat"] > 0


def test_a_stored_model_stands_in_for_training(clean, fresh):
    fresh.run(train=None, model=str(clean.output / "model.zarr"))
    assert_same_results(fresh.output, clean.output)
    assert not (fresh.output / "train.zarr").exists()
    with pytest.raises(ctxdask.CtxdaskError, match=r"search\.words = 40"):
        fresh.run(train=None, model=str(clean.output), search__words=41)


def test_training_alone_reports_the_gain_out_of_fold(finished):
    report = finished.run(apply=None)["rescore"]["training"]
    assert report["after"]["mean"] > report["before"]["mean"]


def test_priors_need_no_detector(fresh):
    fresh.run(apply=None, search=None, train__detections=[])
    rgb = decode_image((fresh.folder / "apply/images/a00.jpg").read_bytes())
    prior = ctxdask.load_model(fresh.output).prior(rgb, "car", height=15)
    assert prior[40:].mean() > prior[:10].mean()  # not in the sky


def test_the_search_serves_as_a_detector(finished):
    finished.run(rescore__detector="search", train__detections=[], apply__detections=[], search__top="all")
    rescored, found = finished.table("rescored"), finished.table("found")
    assert sorted(rescored.detector_score) == sorted(found.score)


def test_training_images_are_left_out_of_the_metrics(clean, finished):
    shutil.copy(finished.folder / "train/images/t00.jpg", finished.folder / "apply/images/copy.jpg")
    with (finished.folder / "apply/truth.csv").open("a") as truth:
        truth.write("copy,car,1,1,20,20\n")
    metrics = finished.run()["rescore"]
    assert (metrics["left_out"], metrics["after"]) == (1, clean.metrics()["rescore"]["after"])
    assert "leave out 1" in json.dumps(
        json.loads((finished.output / ".ctxdask/run.json").read_text())["notes"]
    )


def test_a_given_models_training_images_are_left_out_too(clean, fresh):
    shutil.copytree(clean.output / "model.zarr", fresh.folder / "alone.zarr")
    shutil.copy(fresh.folder / "train/images/t00.jpg", fresh.folder / "apply/images/copy.jpg")
    with (fresh.folder / "apply/truth.csv").open("a") as truth:
        truth.write("copy,car,1,1,20,20\n")
    metrics = fresh.run(train=None, model="alone.zarr")
    for job in ("rescore", "search"):
        assert (metrics[job]["left_out"], metrics[job]["after"]) == (1, clean.metrics()[job]["after"])


def test_named_groups_share_folds_and_draws(clean, finished):
    metrics, plain = finished.run(search=None, train__group="^(..)")["rescore"], clean.metrics()["rescore"]
    assert "only 5 scenes or groups" in metrics["note"]
    assert metrics["training"]["after"] != plain["training"]["after"]


def test_copies_of_an_image_do_not_narrow_the_interval(clean, fresh):
    for table in ("truth", "detections"):
        rows = pd.read_csv(path := fresh.folder / f"apply/{table}.csv")
        pd.concat([rows.assign(image=rows.image + suffix) for suffix in ("", "b", "c", "d")]).to_csv(
            path, index=False
        )
    for path in list(fresh.folder.glob("apply/images/*")):
        for suffix in "bcd":
            shutil.copy(path, path.with_stem(path.stem + suffix))
    interval = fresh.run(train=None, rescore=None, model=str(clean.output))["search"]["interval"]["mean"]
    assert np.ptp(interval) == pytest.approx(np.ptp(clean.metrics()["search"]["interval"]["mean"]), rel=0.2)


def test_scores_and_boxes_on_another_scale_are_refused(clean, finished):
    rows = pd.read_csv(path := finished.folder / "apply/detections.csv")
    rows.assign(score=100 * rows.score).to_csv(path, index=False)
    with pytest.raises(ctxdask.CtxdaskError, match="scores"):
        finished.run()
    assert_same_results(finished.output, clean.output)
    model, rgb = ctxdask.load_model(clean.output), np.zeros((120, 160, 3), np.uint8)
    with pytest.raises(ctxdask.CtxdaskError, match="scores"):
        model.rescore(rgb, [[5, 5, 40, 40]], [87.0], "car")
    with pytest.raises(ctxdask.CtxdaskError, match="normalised"):
        model.rescore(rgb, [[0.1, 0.1, 0.4, 0.4]], [0.5], "car")


def test_a_model_in_memory_keeps_to_one_thread_and_restores_the_rest(clean, monkeypatch):
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"} | {
            cv2.getNumThreads()
        }

    model, during = ctxdask.load_model(clean.output), []
    monkeypatch.setattr(model.rescorer, "check_scores", lambda _: during.append(threads()))
    with threadpool_limits(2):
        before = threads()
        model.rescore(np.zeros((120, 160, 3), np.uint8), [[5, 5, 40, 40]], [0.5], "car")
        assert (during, threads()) == ([{1}], before)


def test_the_image_table_finds_an_image_as_the_catalog_does(clean):
    store = ctxdask.open(clean.output)["apply"]
    place = np.argwhere(((store["images"]["name"] == "a20") & store["images"]["live"]).values)
    row = store["catalog"].ds.set_xindex("name").sel(name="a20")
    assert place.tolist() == [[row["block"].item(), row["slot"].item()]] == [[1, 2]]
