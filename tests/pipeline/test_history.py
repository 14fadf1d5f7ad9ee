"""What an output held before must not change a job's results, or pass for them."""

import functools
import http.server
import os
import shutil
import threading

import pandas as pd
import pytest
from PIL import Image

import ctxdask
from ctxdask.cli.demo import write_scenes
from ctxdask.simulate import simulate
from ctxdask.store.root import Store
from tests.workspace import SIZE, assert_same_results

DETECTOR = """
from pathlib import Path

def detect(rgb):
    return [[10, 60, 40, 80]], [float(Path(__file__).with_name("weights.txt").read_text())], ["car"]
"""


def test_other_training_images_get_their_own_codebook(finished):
    write_scenes(finished.folder / "other", (f"o{number:02}" for number in range(12)), size=SIZE)
    other = {"rescore": None, "train__images": "other/images", "train__truth": "other/truth.csv"}
    assert "model/sift" in finished.rerun(**other)
    finished.run(**other, output="anew")
    pd.testing.assert_frame_equal(finished.table("found"), finished.table("found", "anew"), check_exact=True)


def test_a_detector_is_run_again_after_any_change(finished):
    (package := finished.folder / "pkg").mkdir()
    (package / "__init__.py").write_text("from pkg.core import detect")
    (package / "core.py").write_text(DETECTOR)
    (package / "weights.txt").write_text("0.5")
    job = {"search": None, "apply__truth": [], "apply__detections": [], "rescore__detector": "pkg:detect"}
    finished.run(**job)
    assert finished.rerun(**job) == {}

    (package / "weights.txt").write_text("0.25")
    write_scenes(finished.folder / "apply", ["new"], size=SIZE)
    finished.run(**job)
    assert finished.table("rescored").detector_score.tolist() == [0.25] * 25
    assert finished.rerun(**job) == {}

    (package / "core.py").write_text(DETECTOR + "# an edit that the stored images do not show")
    assert finished.rerun(**job)["apply/detections"] == 4


def test_another_folder_with_the_same_names_sizes_and_times(fresh):
    for folder, changed in (("first", "a"), ("moved", "a"), ("other", "b")):
        (fresh.folder / folder).mkdir()
        for number in range(3):
            path = fresh.folder / folder / f"{number}.bmp"
            Image.fromarray(simulate(f"{changed if number else ''}{number}", size=SIZE).rgb).save(path)
            os.utime(path, (1000, 1000))
    job = {"rescore": None, "apply__truth": []}
    fresh.run(**job, apply__images="first")
    assert fresh.rerun(**job, apply__images="moved") == {}
    fresh.run(**job, apply__images="other")
    fresh.run(**job, apply__images="other", output="anew", train=None, model="out")
    pd.testing.assert_frame_equal(fresh.table("found"), fresh.table("found", "anew"), check_exact=True)


def test_stale_results_are_kept_and_read_only_when_asked_for(clean, finished):
    finished.run(search=None, labels=["car"])
    rgb = simulate("street").rgb
    with pytest.raises(ctxdask.CtxdaskError, match="stale"):
        finished.table("found")
    with pytest.raises(ctxdask.CtxdaskError, match="stale"):
        ctxdask.load_model(finished.output).search(rgb)
    assert "found" not in ctxdask.open(finished.output)["apply"].children

    kept = ctxdask.table(finished.output, "found", stale=True)
    pd.testing.assert_frame_equal(kept, clean.table("found"))
    assert ctxdask.open(finished.output, stale=True)["apply/found"]["score"].values.tolist() == list(
        kept.score
    )
    assert ctxdask.load_model(finished.output, stale=True).search(rgb).labels
    assert "apply/found" not in finished.rerun()
    assert_same_results(finished.output, clean.output)


def test_a_nights_detections_do_not_erase_the_earlier_ones(clean, finished):
    write_scenes(finished.folder / "night", ["n0", "n1"], size=SIZE)
    shutil.copytree(finished.folder / "night/images", finished.folder / "apply/images", dirs_exist_ok=True)
    for _ in range(2):
        with pytest.raises(ctxdask.CtxdaskError, match=r"24 of the 24 earlier.*replace_detections"):
            finished.run(apply__truth=[], apply__detections="night/detections.csv")
    assert_same_results(finished.output, clean.output)
    finished.run(apply__truth=[], apply__detections=["apply/detections.csv", "night/detections.csv"])
    assert finished.table("rescored").image.nunique() == 26


def test_the_previous_tables_are_read_until_the_new_ones_are_whole(clean, finished, monkeypatch):
    commit, seen = Store.commit, []

    def look_first(store, name, *rest):
        if name == "found":  # its new rows are on disk by now
            seen.append(finished.table("found"))
        commit(store, name, *rest)

    monkeypatch.setattr(Store, "commit", look_first)
    finished.run(search__top=1)
    pd.testing.assert_frame_equal(seen[0], clean.table("found"))
    assert len(finished.table("found")) == 3


def test_a_signed_url_is_used_and_never_stored(clean, fresh, capsys):
    shutil.make_archive(fresh.folder / "set", "zip", fresh.folder / "apply/images")
    handler = type("Quiet", (http.server.SimpleHTTPRequestHandler,), {"log_message": lambda *_: None})
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(handler, directory=fresh.folder)
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"zip://::simplecache::http://127.0.0.1:{server.server_port}/set.zip?signature=hush"
        try:
            fresh.run(train=None, model=str(clean.output), apply__images=url)
        finally:
            server.shutdown()
    assert_same_results(fresh.output, clean.output)
    assert "data:image/jpeg" in (fresh.output / "report.html").read_text(encoding="utf-8")
    assert not [path for path in fresh.output.rglob("*") if path.is_file() and b"hush" in path.read_bytes()]
    assert "hush" not in "".join(capsys.readouterr())
