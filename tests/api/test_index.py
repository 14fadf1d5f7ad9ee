"""Searching an index from Python and from the command line, on the real DINOv2."""

import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import ctxdask
from ctxdask.cli.main import main
from ctxdask.core.boxes import CORNERS, pairwise_iou
from ctxdask.pipeline.examples import LabelledImage


@pytest.fixture(scope="module")
def index(indexed):
    return ctxdask.open_index(indexed.folder / "index")


@pytest.fixture(scope="module")
def truth(indexed):
    return pd.concat(
        pd.read_csv(indexed.folder / f"{part}-truth.csv") for part in ("train", "apply")
    ).dropna()


@pytest.fixture(scope="module")
def seed(truth):
    cars = truth[truth.label == "car"]
    row = cars.iloc[(cars.x1 - cars.x0).argmax()]
    return row.image, row[CORNERS].to_numpy(float)


@pytest.fixture
def search(indexed, capsys, monkeypatch):
    monkeypatch.chdir(indexed.folder)

    def run(*arguments):
        code = main(["search", "index", "--format", "csv", *map(str, arguments)])
        out, error = capsys.readouterr()
        return (pd.read_csv(io.StringIO(out)) if code == 0 else None), error

    return run


def assert_same_finds(first, second):
    columns = ["image", "label", "score", *CORNERS]
    assert len(first)
    assert first[columns].to_numpy().tolist() == second[columns].to_numpy().tolist()


def test_one_example_finds_others_and_not_itself(indexed, index, truth, seed):
    finds = index.search([seed], label="car", top=5)
    assert finds.dtypes.to_dict() == indexed.table("found").dtypes.to_dict()
    assert finds.score.is_monotonic_decreasing
    cars = truth[truth.label == "car"]
    overlap = pairwise_iou(finds[CORNERS].to_numpy(), cars[CORNERS].to_numpy())
    overlap *= finds.image.to_numpy()[:, None] == cars.image.to_numpy()
    assert (overlap.max(axis=1) > 0.3).sum() >= 3
    everything = index.search([seed], top=10_000).query("image == @seed[0]")
    assert pairwise_iou(everything[CORNERS].to_numpy(), seed[1][None]).max() < 0.5


def test_a_name_a_file_and_pixels_are_one_example(index, seed, search):
    name, box = seed
    by_name = index.search([seed], label="car", top=20)
    assert_same_finds(index.search([(index.pixels(name), box)], label="car", top=20), by_name)
    for file in (f"images/{name}.jpg", name):
        finds, _ = search("--example", f"{file}:{','.join(map(str, box))}", "--label", "car", "--top", 20)
        assert_same_finds(finds, by_name)


def test_a_crop_is_an_example(index, seed, search, tmp_path):
    x0, y0, x1, y1 = seed[1].astype(int)
    Image.fromarray(crop := index.pixels(seed[0])[y0:y1, x0:x1]).save(path := tmp_path / "at 10:15.png")
    finds, _ = search("--example", path, "--top", 10)
    assert_same_finds(finds, index.search([(crop, None)], top=10))
    assert seed[0] in set(finds.image)


def test_the_ceiling_opens_fewer_images_for_the_same_result(search):
    few, opened = search("--examples", "apply-truth.csv", "--label", "boat", "--top", 1)
    every, all_opened = search("--examples", "apply-truth.csv", "--label", "boat", "--top", 1, "--exhaustive")
    assert_same_finds(few, every)
    assert all_opened == "Opened 42 of 42 images\n"
    assert int(opened.split()[1]) < 42


@pytest.mark.parametrize(
    "images", [{}, {"apply__index": None, "apply__images": "images", "search__cells": 10}]
)
def test_a_job_gives_the_same_finds(indexed, search, tmp_path, images):
    job = {"rescore": None, "train__truth": "apply-truth.csv", "train__complete": False, "apply__truth": []}
    metrics = indexed.run(**job, **images, search__top=4, output=tmp_path)
    assert_same_finds(
        ctxdask.table(tmp_path, "found"), search("--examples", "apply-truth.csv", "--top", 4)[0]
    )
    assert metrics["search"]["work"]["opened"] >= ctxdask.table(tmp_path, "found").image.nunique()
    found = ctxdask.open_index(tmp_path).find(
        ctxdask.open_index(tmp_path).read_examples(["apply-truth.csv"]), top=4
    )
    assert_same_finds(ctxdask.table(tmp_path, "found"), found.table)


def test_examples_may_lie_in_another_folder(indexed, index, search, tmp_path):
    for name in pd.read_csv(indexed.folder / "apply-truth.csv").image.unique()[:2]:
        Image.fromarray(index.pixels(name)[::-1]).save(tmp_path / f"{name}.png")
    finds, _ = search("--examples", "apply-truth.csv", "--images", tmp_path, "--top", 2)
    assert finds.groupby("label").size().max() == 2


@pytest.mark.parametrize(
    ("example", "message"),
    [
        ("absent.jpg", "no such file"),
        ("job.toml", "not an image"),
        ("t00:1,2,3", "four numbers"),
        ("t00:30,30,10,10", "reversed"),
        ("t00:500,500,600,600", "outside the image of 160x120"),
        ("t00:0.1,0.1,0.5,0.5", "normalised"),
    ],
)
def test_a_bad_example_is_named(search, example, message):
    assert message in search("--example", example)[1]


def test_bad_arguments_in_python(index):
    for examples, message in [
        ([], "at least one"),
        ([(np.zeros((9, 9)), None)], "uint8"),
        ([np.zeros((9, 9, 3))], "pairs"),
    ]:
        with pytest.raises(ctxdask.CtxdaskError, match=message):
            index.search(examples)


def test_a_job_opens_few_images_and_loses_no_box_as_images_go(indexed, tmp_path):
    job = {"rescore": None, "labels": ["boat"], "apply__truth": [], "output": tmp_path / "out"}
    indexed.run(**job, search__top="all")
    everything = ctxdask.table(job["output"], "found")
    for gone in (set(), set(everything.image[:3])):
        (tmp_path / "list.txt").write_text("\n".join(set(everything.image) - gone))
        work = indexed.run(**job, search__top=2, apply__list=tmp_path / "list.txt")["search"]["work"]
        assert_same_finds(ctxdask.table(job["output"], "found"), everything[~everything.image.isin(gone)][:2])
        assert work["opened"] < 42 - len(gone)


def test_a_repeat_over_other_images_equals_a_first_query(indexed, index, seed):
    examples = [LabelledImage(seed[0], seed[1][None], ["car"])]
    best = index.find(examples, top=5).table.image[0]
    first = ctxdask.open_index(indexed.folder / "index").find(examples, top=5, without=[best]).table
    for _ in range(2):
        assert_same_finds(index.find(examples, top=5, without=[best]).table, first)
    assert best not in set(first.image)
