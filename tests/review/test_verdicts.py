"""The verdicts file, as the page edits it and as a job reads it."""

import io
import random
import subprocess
import sys

import pytest
from PIL import Image

from ctxdask.core.boxes import Flag
from ctxdask.core.errors import InputError
from ctxdask.formats.split import load_split
from ctxdask.review.judging import Judgement, Judging
from ctxdask.review.searching import Search
from ctxdask.review.views import state

BOX, OTHER = (10, 20.5, 50, 60), (90, 20, 130, 60)
ANSWERS = {Flag.COUNTED: "yes", Flag.REJECTED: "no", Flag.IGNORED: "skip"}


def as_a_job_reads(judging):
    split = load_split(judging.collection.folder.url, truth=[str(judging.path)])
    truth = split.truth
    rows = zip(truth.image, truth.label, truth.box.round(1).tolist(), truth.flag, strict=True)
    return {(split.images.names[i], split.labels[k], tuple(box), ANSWERS[flag]) for i, k, box, flag in rows}


def answered(judging):
    return {verdict for verdict in judging.file.read().values() if verdict.answer}


def test_names_and_labels_stay_text(start):
    judging, given = start(), set()
    labels = ["=cmd|'x'!A1", "'=x", "<script>", "../up", "000005", "NA", 'a,"b";c', "héron 鷺", "-1", "@x"]
    for number, label in enumerate(labels):
        for image in judging.collection.names:
            answer = ("yes", "no", "skip")[number % 3]
            judging.judge(label, [Judgement(image, BOX, answer)])
            given.add((image, label, BOX, answer))
    assert as_a_job_reads(judging) == answered(start()) == given
    assert "\n'=cmd,'=cmd|'x'!A1,10,20.5,50,60,yes\n" in judging.path.read_text()


def test_a_persons_file_changes_only_in_the_judged_rows(start, photos):
    head = "\ufeffHerons of May\r\nNote;Verdict;Left;Top;Width;Height;Class;File\r\n"
    rows = ['"two\nlines";;10;20,5;40;39,5;heron;5\r\n', '"kept";Y;90,00;20;40;40;heron;B.JPG\r\n', "\r\n"]
    content = (head + "".join(rows) + "gone;no;1;2;30;40;heron;elsewhere").encode()
    photos.with_name("verdicts.csv").write_bytes(content)
    judging = start()
    judging.judge("HERON", [Judgement("000005", BOX, "no"), Judgement("a", BOX, "skip")])
    filled = content.replace(b'lines";;', b'lines";no;') + b"\r\n"
    assert judging.path.read_bytes() == filled + b";skip;10;20,5;40;39,5;heron;a\r\n"
    assert as_a_job_reads(judging) == answered(start())
    judging.judge("heron", [Judgement("b", (91, 20, 130, 60), "yes", was=OTHER)])
    assert b"kept;yes;91;20;39;40;heron;B.JPG" in judging.path.read_bytes()
    judging.judge("heron", [Judgement("b", (91, 20, 130, 60), "")])
    assert b"kept;;91;20;39;40;heron;B.JPG" in judging.path.read_bytes()
    for _ in range(3):
        start().undo()
    assert judging.path.read_bytes() == content.replace(b'"kept";Y;90,00', b"kept;yes;90") + b"\r\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("image,label,x0,y0,x1,y1\na,c,1,2,30,40\n", "no `verdict` column"),
        ("image,label,x0,y0,x1,y1,verdict\na,c,1,2,30,40,maybe\n", "line 2, verdict"),
        ("image,label,x0,y0,x1,y1,verdict\nz,c,1,2,30,40,yes\n", "none of its images"),
        ("image,label,x0,y0,x1,y1,verdict\na,c,.1,.2,.3,.4,yes\n", "need pixels"),
        ("my notes\n", "expected a CSV header"),
    ],
)
def test_another_kind_of_file_is_refused_and_left_alone(start, photos, text, cause):
    photos.with_name("verdicts.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        start()
    assert photos.with_name("verdicts.csv").read_text() == text


def test_random_actions_undo_to_each_earlier_state(start):
    rng, judging, states = random.Random(0), start(), []
    boxes = [BOX, OTHER, (14, 24, 54, 64), (60, 70, 90, 110)]
    for _ in range(80):
        before, steps = answered(judging), len(judging.steps.read())
        answer, was = rng.choice(["yes", "no", "skip", ""]), rng.choice(boxes)
        judgement = Judgement(rng.choice("ab"), rng.choice(boxes), answer, was if answer == "yes" else None)
        judging.judge("c", [judgement])
        states += [before] * (len(judging.steps.read()) - steps)
        assert not judging.lost()
    assert as_a_job_reads(judging) == answered(judging) == answered(start())
    for expected in reversed(states):
        judging.undo()
        assert answered(judging) == expected
    assert judging.undo() is None


def test_a_stale_tab_or_an_undo_never_overrules_a_later_verdict(start):
    one, other = start(), start()
    one.judge("c", [Judgement("a", BOX, "no")])
    other.judge("c", [Judgement("a", BOX, "yes"), Judgement("b", BOX, "yes")], only_new=True)
    assert as_a_job_reads(one) == {("a", "c", BOX, "no"), ("b", "c", BOX, "yes")}
    one.path.write_text(one.path.read_text().replace("yes", "skip"))
    one.undo()
    assert ("b", "c", BOX, "skip") in as_a_job_reads(one)


@pytest.mark.parametrize("restore", [True, False])
def test_verdicts_that_a_spreadsheet_saved_over_are_offered_again(start, restore):
    judging = start()
    judging.judge("c", [Judgement("a", BOX, "yes")])
    opened = judging.path.read_text()
    judging.judge("c", [Judgement("b", BOX, "no")])
    judging.path.write_text(opened.replace("verdict", "verdict,note").replace("yes", "yes,mine"))
    assert state(start(), "c", 0, "")["lost"] == 1
    judging.settle_lost(restore)
    assert (("b", "c", BOX, "no") in as_a_job_reads(judging)) == restore
    assert "yes,mine" in judging.path.read_text()
    assert not judging.lost()


def test_a_failed_write_is_not_remembered(start, monkeypatch):
    def locked(*_):
        raise PermissionError

    judging = start()
    judging.judge("c", [Judgement("a", BOX, "yes")])
    with monkeypatch.context() as patch:
        patch.setattr("pathlib.Path.replace", locked)  # as on Windows, while Excel has the file
        with pytest.raises(InputError, match="locked by a spreadsheet"):
            judging.judge("c", [Judgement("b", BOX, "yes")])
    judging.judge("c", [Judgement("a", OTHER, "no")])
    assert as_a_job_reads(judging) == {("a", "c", BOX, "yes"), ("a", "c", OTHER, "no")}


def test_a_linked_file_stays_linked_and_private(start, photos, tmp_path):
    (real := tmp_path / "real.csv").touch(0o600)
    photos.with_name("verdicts.csv").symlink_to(real)
    start().judge("c", [Judgement("a", BOX, "yes")])
    assert real.read_text().endswith("yes\n")
    assert real.stat().st_mode & 0o777 == 0o600


WRITER = """
import os, pathlib, sys
from ctxdask.review.collection import Collection, Location, list_images
from ctxdask.review.judging import Judgement, Judging
folder, label = sys.argv[1:]
collection = Collection(Location(folder), list_images(folder), None)
judging = Judging(collection, pathlib.Path(folder, "../verdicts.csv"))
for number in range(10_000):
    judging.judge(f"{label} {number}", [Judgement("a", (1, 2, 30, 40), "yes")])
    os.write(1, b".")
"""


def test_two_servers_that_are_killed_lose_nothing(start, photos):
    def writer(label):
        command = [sys.executable, "-c", WRITER, photos, label]
        return subprocess.Popen(command, stdout=subprocess.PIPE)

    with writer("one") as one, writer("two") as two:
        first = [process.stdout.read(30) for process in (one, two)]
        one.kill()
        two.kill()
        counts = {"one": len(first[0] + one.stdout.read()), "two": len(first[1] + two.stdout.read())}
    taken = {f"{label} {number}" for label, count in counts.items() for number in range(count)}
    assert len(taken) >= 60
    assert taken <= {label for _, label, _, _ in as_a_job_reads(start())}
    assert start().undo()


def test_blank_rows_are_the_first_round_and_a_far_drag_is_not_offered_again(start, photos):
    rows = "image,label,score,x0,y0,x1,y1,verdict\na,c,0.9,10,20.5,50,60,\nb,c,0.8,10,20.5,50,60,\n"
    photos.with_name("verdicts.csv").write_text(rows)
    judging = start()
    assert Search(judging, "c").next_round()
    judging.judge("c", [Judgement("a", OTHER, "yes", was=BOX)])
    shown = state(start(), "c", 0, "")
    assert [(find["box"], find["answer"]) for find in shown["finds"]] == [(OTHER, "yes"), (BOX, "")]
    assert as_a_job_reads(judging) == {("a", "c", BOX, "skip"), ("a", "c", OTHER, "yes")}
    judging.undo()
    assert judging.path.read_text() == rows


def test_a_crop_survives_a_restart_outside_the_verdicts_and_the_collection(start, photos):
    Image.new("RGB", (40, 30), "red").save(file := io.BytesIO(), "TIFF")
    judging = Judging(start().collection, photos / "verdicts.csv")
    judging.add_crop("../c", file.getvalue())
    again = Judging(start().collection, photos / "verdicts.csv")
    (crop,) = again.crops.read()
    assert (crop.label, again.labels()) == ("../c", ["../c"])
    with Image.open(again.crop_file(crop.digest)) as kept:
        assert kept.size == (40, 30)
    assert again.collection.names == judging.collection.names
    again.undo()
    assert not judging.labels()
