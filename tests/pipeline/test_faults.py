"""Bad images, bad detectors and damaged storage."""

import os
import resource

import pandas as pd
import pytest
from PIL import Image

import ctxdask
from ctxdask.pipeline.query import output_at
from ctxdask.store.images import failed_images
from tests.workspace import assert_same_results

DETECTOR = """
import os, signal, time

def detect(rgb):
    print("detectors may print")
    if rgb.shape[1] == 31:
        raise OSError("no such luck")
    if rgb.shape[1] == 32:
        time.sleep(1000)
    if rgb.shape[1] == 33:
        os.kill(os.getpid(), signal.SIGKILL)
    if rgb.shape[1] == 34:
        return [[5, 5, 1, 1]], [0.5], ["car"]
    return [[10, 60, 40, 80], [5, 5, 25, 20]], [SCORE, rgb.mean() / 255], ["auto", "zebra"]

SCORE = 0.5
"""


def failures(workspace):
    return dict(failed_images(output_at(workspace.output).store("apply")))


def test_bad_images_are_recorded_and_retried(clean, finished):
    paths = [finished.folder / f"apply/images/{name}.jpg" for name in ("a00", "a20")]
    contents = [path.read_bytes() for path in paths]
    paths[0].write_bytes(contents[0][:1500])
    paths[1].write_bytes(b"")
    metrics = finished.run()
    assert metrics["failed"] == {"train": 0, "apply": 2}
    assert metrics["rescore"]["before"] == clean.metrics()["rescore"]["before"]
    assert "truncated" in failures(finished)["a00"]
    assert "empty" in failures(finished)["a20"]
    table = finished.table("rescored")
    assert len(table) == len(clean.table("rescored"))
    assert set(table[table.image_failed].image) == {"a00", "a20"}
    assert finished.rerun()["apply/decoded"] == 1

    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    finished.run()
    assert failures(finished) == {}
    assert_same_results(finished.output, clean.output)


def test_images_of_extreme_shapes_give_results(finished):
    for name, size in {"dot": (1, 1), "strip": (10_000, 20), "post": (3, 900)}.items():
        Image.new("RGB", size, "teal").save(finished.folder / f"apply/images/{name}.png")
        with (finished.folder / "apply/detections.csv").open("a") as detections:
            detections.write(f"{name},car,0.5,0,0,1,1\n")
    assert finished.run(apply__truth=[], search__top="all")["failed"]["apply"] == 0
    table = finished.table("rescored")
    assert table[table.image.isin(["dot", "strip", "post"])].score.between(0, 1).sum() == 3


def test_a_detector_that_raises_hangs_or_crashes_costs_one_image_each(finished):
    (finished.folder / "mine.py").write_text(DETECTOR)
    for width in range(31, 35):
        Image.new("RGB", (width, 30)).save(finished.folder / f"apply/images/a{width}x.png")
    job = {"search": None, "apply__truth": [], "apply__detections": [], "apply__rename": {"auto": "car"}}
    finished.run(**job, labels=["car"], rescore__detector="mine:detect", image_timeout=5)
    causes = failures(finished)
    assert list(causes) == ["a31x", "a32x", "a33x", "a34x"]
    for cause, word in zip(
        causes.values(), ["no such luck", "image_timeout", "crashed", "reversed"], strict=True
    ):
        assert word in cause
    assert finished.table("rescored").label.tolist() == ["car"] * 24

    (finished.folder / "mine.py").write_text(DETECTOR.replace("rgb.shape[1] ==", "0 ==") + "SCORE = 0.75")
    finished.run(**job, rescore__detector="mine:detect")
    assert finished.table("rescored").query("label == 'car'").detector_score.tolist() == [0.75] * 28
    assert (finished.table("rescored").label == "zebra").sum() == 28


def test_a_detector_that_cannot_be_loaded_fails_the_job_and_no_image(finished):
    with pytest.raises(ctxdask.CtxdaskError, match="cannot load the detector 'absent:detect'"):
        finished.run(apply__detections=[], rescore__detector="absent:detect")
    assert failures(finished) == {}


def test_the_job_stops_when_most_images_fail(clean, finished):
    for path in sorted((finished.folder / "apply/images").iterdir())[3:]:
        path.write_text("<html>not found</html>")
    with pytest.raises(ctxdask.CtxdaskError, match=r"images failed.*not an image"):
        finished.run()
    assert_same_results(finished.output, clean.output)  # the old results are still there


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("harm", [flip, os.unlink])
@pytest.mark.parametrize(
    "victim",
    [
        "apply.zarr/words/value/c.1.0.0",
        "apply.zarr/rescored/score/c.0",
        "apply.zarr/images/name/c.1.0",
        "apply.zarr/.marks/candidates/1.json",
        "apply.zarr/zarr.json",
        "model.zarr/.marks/search/all.json",
    ],
)
def test_damage_is_noticed_and_repaired(clean, finished, victim, harm):
    harm(finished.output / victim)
    with pytest.raises(ctxdask.CtxdaskError, match="damaged"):
        ctxdask.open(finished.output)
    made = finished.rerun()
    assert made.get("apply/words", 0) <= 1
    assert not any(group.startswith("train") for group in made)
    assert_same_results(finished.output, clean.output)
    ctxdask.open(finished.output).load()


def test_silent_rot_is_repaired_when_a_stage_reads_it(clean, finished):
    path = finished.output / "apply.zarr/words/value/c.1.0.0"
    before = path.stat()
    flip(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    status = finished.command("status", "out", "--verify")
    assert (status.returncode, "value/c.1.0.0 fails its checksum" in status.stdout) == (1, True)
    assert finished.rerun(search__method="ess")["apply/words"] == 1
    pd.testing.assert_frame_equal(finished.table("found"), clean.table("found"))


def test_a_disk_that_fills_stops_the_job_and_blames_no_image(clean, fresh):
    unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    fresh.client.run(resource.setrlimit, resource.RLIMIT_FSIZE, (20_000, unlimited[1]))
    try:
        with pytest.raises(ctxdask.CtxdaskError, match=r"Storage failed.*train\.zarr.*run again"):
            fresh.run(search=None)
    finally:
        fresh.client.run(resource.setrlimit, resource.RLIMIT_FSIZE, unlimited)
    assert not dict(failed_images(output_at(fresh.output).store("train")))
    fresh.run()
    assert_same_results(fresh.output, clean.output)


def test_no_detections_at_all(finished):
    (finished.folder / "apply/detections.csv").write_text("image,label,score,x0,y0,x1,y1\n")
    assert finished.run(apply__replace_detections=True)["rescore"]["after"]["mean"] == 0
    assert finished.table("rescored").empty


def test_a_file_name_that_cannot_be_stored_is_named(finished):
    (finished.folder / os.fsdecode(b"apply/images/caf\xe9.jpg")).touch()
    with pytest.raises(ctxdask.CtxdaskError, match=r"caf.*not valid UTF-8"):
        finished.run(apply__truth=[])


def test_a_second_job_on_one_output_is_refused(finished):
    with output_at(finished.output).lease(), pytest.raises(ctxdask.CtxdaskError, match="Another job"):
        finished.run()


def test_other_files_in_the_output_are_safe(fresh):
    fresh.output.mkdir()
    (fresh.output / "metrics.json").write_text("mine")
    with pytest.raises(ctxdask.CtxdaskError, match="that no job wrote"):
        fresh.run()
    (fresh.output / "metrics.json").rename(fresh.output / "notes.txt")
    fresh.run(search=None)
    assert (fresh.output / "notes.txt").read_text() == "mine"
