"""A bad job gets one clear message, before anything is written."""

import pytest

import ctxdask
from tests.workspace import JOB


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"serach__top": 1}, "unknown key 'serach'; did you mean 'search'"),
        ({"train__detection": "x"}, "train: unknown key 'detection'; did you mean 'detections'"),
        ({"search__top": 0}, "search.top: .*greater than 0.*'all', not 0"),
        ({"search__weights": "learnt"}, "search.weights: .*'learned'"),
        ({"rescore__cues": ["geomtry"]}, "did you mean 'geometry'"),
        ({"rescore": None, "search": None}, "nothing to do"),
        ({"model": "m.zarr"}, "not both"),
        ({"train__truth": []}, "needs `truth`"),
        ({"train__detections": []}, r"under \[train\] too"),
        ({"apply__detections": []}, r"under \[apply\] too"),
        ({"rescore__detector": "yolo"}, "package.module:function"),
        ({"train__complete": False}, "verdicts of no"),
        ({"labels": ["cars"]}, "no label 'cars'; did you mean 'car'"),
        ({"apply__images": "nowhere"}, "nowhere"),
        ({"train__truth": "nothing.csv"}, r"nothing\.csv"),
        ({"apply__images": "a\nb"}, "control character"),
        ({"output": "s3://key:secret@bucket/out"}, "^A URL holds a password[^@]*$"),
    ],
)
def test_message(fresh, overrides, message):
    with pytest.raises(ctxdask.CtxdaskError, match=message):
        fresh.run(**overrides)
    assert not fresh.output.exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'output = "C:\\data"', "single quotes"),
        ("output = \u201cout\u201d".encode(), "straight quotes"),
        (JOB.encode("utf-16"), "UTF-8"),
        (b"a = " + b"[" * 5000, "nested|valid TOML"),
        (b"#" * 2**21, "limit"),
        (b"[search]", "output: Field required"),
    ],
    ids=range(6),
)
def test_unreadable_job_files(tmp_path, content, message):
    (tmp_path / "job.toml").write_bytes(content)
    with pytest.raises(ctxdask.CtxdaskError, match=message):
        ctxdask.Job.load(tmp_path / "job.toml")


def test_a_job_file_saved_on_windows_is_the_same_job(finished):
    windows = JOB.replace('"', "'").replace("/", "\\").replace("\n", "\r\n")
    (finished.folder / "job.toml").write_bytes(windows.encode("utf-8-sig"))
    assert finished.rerun() == {}


def test_keys_override_a_preset(clean):
    settings = clean.job(rescore__preset="paper", rescore__fusion="product").rescore
    assert (settings.fusion, settings.cues) == ("product", ("geometry", "texture", "cooccurrence"))
