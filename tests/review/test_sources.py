"""Reviewing jobs' outputs, and images on S3."""

import subprocess
import sys
import urllib.request

import numpy as np
import pytest

import ctxdask
from ctxdask.cli.main import main
from ctxdask.core.boxes import CORNERS, pairwise_iou
from ctxdask.formats.images import image_size
from ctxdask.review.collection import Collection
from ctxdask.review.judging import Judgement, Judging
from ctxdask.review.searching import FROM_SEEN, Search
from ctxdask.review.views import state
from tests.processes import Processes, free_port
from tests.review.driver import review_command
from tests.workspace import COMMAND, SIZE


def judge_round(judging, label, answers):
    finds = state(judging, label, 0, "")["finds"]
    pairs = zip(finds, answers, strict=False)
    judging.judge(label, [Judgement(find["image"], find["box"], answer) for find, answer in pairs])
    return finds


def test_a_sift_jobs_finds_are_judged_and_its_next_run_takes_the_file(finished):
    finished.run()  # the copy's own folder
    judging = Judging(Collection.open(str(finished.output)), finished.folder / "verdicts.csv")
    assert f"ctxdask index {finished.folder}/apply/images " in state(judging, "", 0, "")["advice"]
    assert Search(judging, "car").next_round()
    finds = judge_round(judging, "car", ["yes"] * 4 + ["no", "skip"] * 3)
    assert [find["image"] for find in finds] == ctxdask.table(finished.output, "found", label="car")[
        "image"
    ].tolist()
    assert not Search(judging, "car").next_round()
    (finished.folder / "job.toml").write_text(
        'output = "out"\nblock_size = 8\n[train]\nimages = "apply/images"\ntruth = "verdicts.csv"\n'
        '[apply]\nimages = "apply/images"\n[search]\nfeatures = "sift"\nwords = 40\ncells = 20\ntop = 10\n'
    )
    finished.run()
    found = ctxdask.table(finished.output, "found")
    for find in finds:
        again = found[found["image"] == find["image"]][CORNERS].to_numpy()
        assert pairwise_iou(again, np.array([find["box"]])).max(initial=0) < 0.5


def test_a_round_favours_new_images_and_finishing_keeps_to_accepted_ones(indexed, tmp_path, monkeypatch):
    monkeypatch.setattr("ctxdask.review.searching.LIKELY_SCORE", -9)
    judging = Judging(Collection.open(str(indexed.output)), tmp_path / "verdicts.csv")
    Search(judging, "car").next_round()
    seen = [find["image"] for find in judge_round(judging, "car", ["yes"] * 4 + ["no"] * 6)]
    Search(judging, "car").next_round()
    finds = judge_round(judging, "car", [])
    assert len(finds) == 30
    assert sum(find["image"] in seen for find in finds) <= FROM_SEEN
    Search(judging, "car").next_round(finishing=True)
    shown = state(judging, "car", 0, "")
    assert {find["image"] for find in shown["finds"]} <= set(seen[:4])
    assert [(each["yes"], each["no"], each["finishing"]) for each in shown["rounds"]] == [
        (4, 6, False),
        (0, 0, True),
    ]


def test_what_cannot_be_reviewed_says_why(finished, capsys, monkeypatch):
    monkeypatch.chdir(finished.folder)
    finished.run()
    for arguments, cause in [
        (["train"], "ctxdask index IMAGES OUTPUT"),
        (["out", "--port", "70000"], "Choose another --port"),
        (["out", "--verdicts", "nowhere/v.csv"], "a folder that exists"),
        (["out", "--verdicts", "s3://bucket/v.csv"], "a file on a disk"),
    ]:
        assert main(["review", *arguments]) == 1
        assert cause in capsys.readouterr().err
    (finished.folder / "apply/images").rename("moved")
    assert main(["review", "out"]) == 1
    assert "no longer in" in capsys.readouterr().err


@pytest.fixture
def processes(tmp_path):
    started = Processes(tmp_path)
    yield started
    started.close()


def test_images_on_s3(processes, indexed, tmp_path):
    port = free_port()
    processes.start(sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port)
    s3, where = processes.use_s3(port, "secret"), {"cwd": tmp_path, "env": processes.environment}
    s3.mkdir("bucket")
    s3.put(str(indexed.folder / "images/a00.jpg"), "bucket/photos/a00.jpg")
    command = [*COMMAND, "index", "s3://bucket/photos", "index", "--cells", "4", "--workers", "1"]
    subprocess.run(command, check=True, **where)
    with review_command("index", **where) as (_, address):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(address.replace("/?", "/picture?image=a00&")) as response:
            assert image_size(response.read()) == SIZE
    (tmp_path / "v.csv").write_text("image,label,x0,y0,x1,y1,verdict\na00,car,1,2,30,40,yes\n")
    options = [
        "--truth",
        "v.csv",
        "--images",
        "s3://bucket/photos",
        "--format",
        "yolo",
        "--to",
        "s3://bucket/set",
    ]
    subprocess.run([*COMMAND, "export", *options], check=True, **where)
    assert s3.find("bucket/set") == [
        "bucket/set/data.yaml",
        "bucket/set/images/a00.jpg",
        "bucket/set/labels/a00.txt",
    ]
