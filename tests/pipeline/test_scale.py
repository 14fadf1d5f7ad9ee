"""What keeps a large job's cost down must change none of its results."""

import contextlib
import json
import os
import shutil

import pandas as pd
import pytest

from ctxdask.cli.demo import write_scenes
from ctxdask.execution import partitioned
from ctxdask.pipeline import blocking, ceiling_search, inputs
from ctxdask.pipeline.query import output_at
from tests.workspace import SIZE, Workspace, assert_same_results


def journal(workspace):
    return output_at(workspace.output).read_journal()


@pytest.fixture
def small_partitions(monkeypatch):
    monkeypatch.setattr(partitioned, "PARTITION_ROWS", 100)


def test_a_job_in_many_partitions_trains_and_applies_alike(clean, fresh, small_partitions):
    fresh.run()
    assert {"train inputs", "apply inputs", "choosing among train images"} <= journal(fresh)["seconds"].keys()
    assert_same_results(fresh.output, clean.output)
    assert fresh.metrics()["rescore"]["model"] == clean.metrics()["rescore"]["model"]
    assert fresh.metrics()["search"]["after"] == clean.metrics()["search"]["after"]
    assert fresh.rerun() == {}
    assert not [path for path in (fresh.output / ".ctxdask/scratch").rglob("*") if path.is_file()]


def test_a_night_reads_no_old_image_and_takes_one_task_a_block(clean, fresh, small_partitions):
    job = {"train": None, "model": str(clean.output), "apply__truth": [], "apply__images": "apply/all.csv"}
    paths = sorted(f"images/{path.name}" for path in (fresh.folder / "apply/images").iterdir())
    (fresh.folder / "apply/all.csv").write_text("\n".join(["path", *paths]))
    fresh.run(**job)

    write_scenes(fresh.folder / "apply/night", ["a01", "z"], size=SIZE)
    rows = pd.read_csv(path := fresh.folder / "apply/night/detections.csv")
    pd.concat([rows, rows[:1].assign(label="zebra")]).to_csv(path, index=False)
    (fresh.folder / "apply/all.csv").write_text(
        "\n".join([*paths, "night/images/a01.jpg", "night/images/z.jpg"])
    )
    job["apply__detections"] = ["apply/detections.csv", "apply/night/detections.csv"]
    fresh.run(**job, output="anew")
    for path in (fresh.folder / "apply/images").iterdir():  # any that was decoded again would now fail
        times = path.stat()
        path.write_bytes(bytes(times.st_size))
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert set(fresh.rerun(**job).values()) == {1}
    assert "apply decoding, rescoring, searching" in journal(fresh)["seconds"]
    assert not {"rescoring", "searching"} & journal(fresh)["seconds"].keys()
    assert_same_results(fresh.output, fresh.folder / "anew")
    status = json.loads(fresh.command("status", "out", "--json").stdout)
    assert (status["state"], status["failed"]) == ("finished", [])


def test_bad_input_leaves_no_output(fresh):
    (fresh.folder / "apply/detections.csv").write_text("image,label\n")
    assert fresh.command("run", "job.toml").returncode
    assert not fresh.output.exists()


def test_short_shortlists_of_ceilings_lose_no_box(indexed, tmp_path, monkeypatch):
    monkeypatch.setattr(ceiling_search, "SHORTLIST", 0)
    monkeypatch.setattr(ceiling_search, "_FEWEST_SHORTLISTED", 2)
    shutil.copy(indexed.folder / "job.toml", tmp_path)
    names = pd.read_csv(indexed.folder / "apply-truth.csv").image.unique()
    (tmp_path / "list.txt").write_text("\n".join(names))
    apply = {"index": str(indexed.folder / "index"), "list": "list.txt"}
    workspace = Workspace(tmp_path, indexed.client)
    workspace.run(train=None, rescore=None, model=str(indexed.output), apply=apply)
    pd.testing.assert_frame_equal(workspace.table("found"), indexed.table("found"), check_exact=True)


@pytest.mark.download
def test_blocks_too_large_for_deep_features_are_cut_anew(finished, monkeypatch):
    for module in (blocking, inputs):
        monkeypatch.setattr(module, "DEEP_BLOCK", 4)
    deep = {"rescore": None, "search": {"cells": 4}, "block_size": 4}
    assert finished.rerun(**deep)["apply/patches"] == 6
    assert finished.rerun(**deep) == {}


def test_files_that_only_the_client_has_are_read_there(clean, fresh, small_partitions):
    """/proc/self/cwd is another folder on the workers."""
    if not os.path.exists("/proc/self/cwd"):
        pytest.skip("needs Linux")
    files = {f"apply__{name}": f"/proc/self/cwd/apply/{name}.csv" for name in ("truth", "detections")}
    with contextlib.chdir(fresh.folder):
        fresh.run(train=None, model=str(clean.output), **files)
    assert_same_results(fresh.output, clean.output)
