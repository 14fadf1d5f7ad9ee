import io
import json
import os
import subprocess
import sys

import pandas as pd
import pytest

from ctxdask.cli.main import main
from tests.workspace import COMMAND, assert_same_results


@pytest.fixture
def cli(capsys):
    def call(*arguments):
        code = main(list(map(str, arguments)))
        return code, *capsys.readouterr()

    return call


def test_the_demo_overwrites_nothing(cli, tmp_path):
    (tmp_path / "job.toml").write_text("mine")
    code, _, error = cli("demo", tmp_path)
    assert (code, "overwrite" in error, (tmp_path / "job.toml").read_text()) == (1, True, "mine")


def test_a_plain_script_needs_no_main_guard(clean, finished):
    (finished.output / "apply.zarr/found/score/c.0").unlink()
    (finished.folder / "script.py").write_text("import ctxdask\nprint('once')\nctxdask.run('job.toml')\n")
    done = subprocess.run([sys.executable, "script.py"], cwd=finished.folder, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "once\n"), done.stderr
    assert_same_results(finished.output, clean.output)


@pytest.mark.parametrize(
    ("options", "condition", "top"),
    [
        ([], "score == score", None),
        (["--top", 5], "score == score", 5),
        (["--label", "car", "--top", 3], "label == 'car'", 3),
        (["--image", "a04", "--image", "a06.jpg"], "image in ['a04', 'a06']", None),
        (["--min-score", 0.5, "--label", "person"], "score >= 0.5 and label == 'person'", None),
        (["--min-score", 2], "score >= 2", None),
    ],
)
def test_query_filters(cli, clean, options, condition, top):
    _, out, _ = cli("query", clean.output, "rescored", "--format", "csv", *options)
    assert out.startswith("image,label,score,x0,y0,x1,y1")
    printed = pd.read_csv(io.StringIO(out))
    everything = clean.table("rescored")
    assert everything.score.is_monotonic_decreasing
    expected = everything.query(condition)[:top]
    assert printed.iloc[:, :7].to_numpy().tolist() == expected.iloc[:, :7].to_numpy().tolist()


def test_the_table_names_the_main_cues_and_fits_a_screen(cli, clean):
    header, row = cli("query", clean.output, "rescored", "--top", 1)[1].splitlines()
    parts = clean.table("rescored").filter(like="part_").iloc[0].drop("part_detector")
    main_cue = parts.abs().idxmax()
    assert f"{main_cue.removeprefix('part_')} {parts[main_cue]:+.1f}, " in row
    assert (header.endswith("main_cues"), len(row) < 120) == (True, True)
    assert cli("query", clean.output, "rescored", "--min-score", 2)[1].split() == header.split()


@pytest.mark.parametrize("form", ["csv", "coco", "voc", "yolo", "parquet"])
def test_every_export_evaluates_to_the_jobs_figure(cli, clean, tmp_path, form):
    path = tmp_path / {"csv": "out.csv", "coco": "out.json"}.get(form, "out")
    _, out, _ = cli(
        "query", clean.output, "rescored", "--format", form, *([] if path.suffix else ["--to", path])
    )
    if path.suffix:
        path.write_text(out)
    if form == "coco":
        assert json.loads(out)[0]["file_name"].endswith(".jpg")
    files = ["--truth", clean.folder / "apply/truth.csv", "--images", clean.folder / "apply/images"]
    _, out, _ = cli("evaluate", *files, "--detections", path, "--protocol", "voc12", "--json")
    assert json.loads(out)["labels"] == pytest.approx(clean.metrics()["rescore"]["after"]["labels"])


def test_query_is_quiet_when_its_reader_leaves(clean):
    arguments = [*COMMAND, "query", clean.output, "rescored"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_status_tells_done_from_stale(cli, finished):
    finished.run(search=None)
    code, out, _ = cli("status", finished.output, "--verify")
    states = dict(line.split() for line in out.splitlines() if line.startswith("  "))
    assert (code, states["apply.zarr/rescored"], states["apply.zarr/found"]) == (0, "done", "stale")
    status = json.loads(cli("status", finished.output, "--json")[1])
    assert (status["state"], status["failed"]) == ("finished", [])
    assert {path: group["state"] for path, group in status["groups"].items()} == states


def test_set_overrides_keys(cli, finished):
    address = finished.client.scheduler.address
    options = ["--set", "search.top=2", "--set", "search.method=ess", "--scheduler", address]
    assert cli("run", finished.folder / "job.toml", *options)[0] == 0
    assert len(finished.table("found")) == 6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["status", "nowhere"], "not the output"),
        (["query", "out", "found", "--label", "cra"], "did you mean 'car'"),
        (["query", "out", "found", "--image", "a04.left"], "no image 'a04.left'"),
        (["run", "job.toml", "--set", "train.group=t.*"], "captures nothing"),
        (["run", "job.toml", "--set", "train.group=(x)"], "matches no image's name"),
        (
            ["run", "job.toml", "--set", "train.images=simplecache::ftp://me:PW@127.0.0.1/a"],
            "holds a password",
        ),
        (["run", "absent.toml"], "Cannot read the job file"),
        (["run", "job.toml", "--set", "top"], "KEY=VALUE"),
        (["evaluate", "--truth", "a", "--detections", "b", "--protocol", "voc"], "'voc07'"),
    ],
)
def test_errors_are_one_line(cli, clean, monkeypatch, arguments, message):
    monkeypatch.chdir(clean.folder)
    code, out, error = cli(*arguments)
    assert (code, out, error.count("\n")) == (1, "", 1)
    assert message in error


def test_an_image_without_rows_gives_an_empty_table(cli, clean):
    name = min({path.stem for path in clean.folder.glob("apply/images/*")} - set(clean.table("found").image))
    code, out, _ = cli("query", clean.output, "found", "--image", name, "--format", "csv")
    assert (code, len(out.splitlines())) == (0, 1)


def test_output_is_utf_8_under_any_code_page(tmp_path):
    (tmp_path / "boxes.csv").write_text("image,label,score,x0,y0,x1,y1\na,café,1,0,0,9,9\n", encoding="utf-8")
    command = [*COMMAND, "evaluate", "--truth", "boxes.csv", "--detections", "boxes.csv"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert "café".encode() in subprocess.check_output(command, cwd=tmp_path, env=environment)


def test_a_given_model_headlines_what_it_did(cli, clean, fresh):
    job = f'output = "out"\nmodel = "{clean.output}"\n[rescore]\n[apply]\nimages = "apply/images"\n'
    (fresh.folder / "job.toml").write_text(job + 'detections = "apply/detections.csv"')
    out = cli("run", fresh.folder / "job.toml", "--scheduler", fresh.client.scheduler.address)[1]
    assert out.splitlines()[0] == f"Rescored {len(clean.table('rescored'))} boxes in 24 images."


@pytest.mark.parametrize("module", ["commands", "search", "rows", "status"])
def test_quick_commands_import_no_slow_library(module):
    code = f"import sys, ctxdask.cli.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numba", "scipy", "distributed", "cv2"} & set(loaded)
