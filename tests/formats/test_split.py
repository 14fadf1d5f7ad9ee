"""Putting images, truth and detections together."""

from dataclasses import replace

import fsspec
import numpy as np
import pytest

from ctxdask.core.boxes import Flag
from ctxdask.core.errors import InputError
from ctxdask.formats.image_lookup import ImageLookup
from ctxdask.formats.images import ImageList
from ctxdask.formats.split import load_split
from ctxdask.fs import Location


def table(*rows, extra=""):
    """A CSV of one box for each `image,label`."""
    return f"x0,y0,x1,y1,score,image,label{extra}\n" + "".join(f"1,2,3,4,0.5,{row}\n" for row in rows)


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("007.png", "007"),
        ("7", "007"),
        ("/home/me/set/007.JPG", "007"),
        (".\\day\\a.jpg", "day/a"),
        ("cafe\u0301", "night/café"),
        ("twin.png", "twin.png"),
        ("v1.2", "v1.2"),
        ("dusk/café", None),
        ("v1", None),
    ],
)
def test_spellings_of_an_image(spelling, name):
    paths = ["007.jpg", "day/a.jpg", "night/a.jpg", "night/café.jpg", "twin.jpg", "twin.png", "v1.2.jpg"]
    images = ImageList.of(paths)
    position = ImageLookup(images).find_all([spelling], "file")[0]
    assert (images.names[position] if position >= 0 else None) == name


def test_an_unclear_image_is_never_guessed():
    with pytest.raises(InputError, match="'a' could be several images"):
        ImageLookup(ImageList.of(["day/a.jpg", "night/a.jpg"])).find_all(["a"], "file")
    flat = ImageList.of(["a.jpg"])
    assert ImageLookup(flat, Location("set/val")).find_all(["train/a", "val/a"], "file").tolist() == [-1, 0]
    with pytest.raises(InputError, match="could all be 'a'"):
        ImageLookup(flat, Location("set/other")).find_all(["train/a", "val/a"], "file")


@pytest.mark.parametrize("images", ["images", None])
@pytest.mark.parametrize("text", ["b\n000005", '\ufeff"b.png"\r\n\r\n000005 \r\nb\r\n', "b  1\n000005 -1\n"])
def test_the_list_wins_over_the_truth(files, images, text):
    files.write("t.csv", table("b,cat", "elsewhere,dog"))
    split = files.load("t.csv", images=images, subset=files.write("list.txt", text))
    assert (split.images.names, split.covered.tolist(), split.labels) == (
        ["000005", "b"],
        [False, True],
        ("cat",),
    )
    assert split.notes == ["the truth says nothing of 1 listed image: '000005'"]


def test_images_that_the_folder_lacks(files):
    assert files.load().images.names == ["000005", "b"]
    files.write("t.csv", table("b,cat", "gone,cat"))
    split = files.load("t.csv")
    assert split.images.names == ["b"]
    assert split.notes[0].endswith(f"left out 1 image not in {files.root}/images: 'gone'")
    with pytest.raises(InputError, match=r"lists 1 image not in .*'gone'"):
        files.load("t.csv", subset=files.write("list.txt", "b\ngone"))
    files.write("t.csv", table("gone,cat"))
    with pytest.raises(InputError, match="none of its images"):
        files.load("t.csv")
    with pytest.raises(InputError, match=r"absent\.json: no such file"):
        files.load("absent.json")


def test_unknown_images_and_labels_are_counted_and_named(files):
    files.write("d.csv", table("b,kitty", "b,dog", "b,dog", "x,cat", "x,cat", "y,cat"))
    split = files.load(detections="d.csv", rename={"kitty": "cat"}).with_labels(["zebra", "cat"])
    assert files.rows(split, "detections") == [("b", "cat", 0.5, 1, 2, 3, 4)]
    assert split.notes[0].endswith("left out 3 detections on 2 other images: 'x', 'y'")
    assert split.notes[1] == "left out 2 detections of other labels: 'dog'"
    with pytest.raises(InputError, match="theirs are 'cat'"):
        split.with_labels(["zebra"])
    files.write("d.csv", table("x,cat"))
    with pytest.raises(InputError, match="no detection is on a chosen image"):
        files.load(detections="d.csv")


@pytest.mark.parametrize(("name", "content"), [("d.csv", table()), ("d.json", "[]"), ("d/.keep", "")])
def test_no_detections_at_all(files, name, content):
    files.write(name, content)
    assert len(files.load(detections=name.partition("/")[0]).with_labels(["cat"]).detections) == 0


def test_verdicts_beside_other_truth(files):
    files.image("images/unjudged.jpg")
    files.write("t/b.xml", "<annotation/>")
    files.write("found.csv", table("b,cat,No", "000005,cat, yes", "unjudged,cat,", extra=",verdict"))
    split = files.load(["t", "found.csv", "found.csv"])
    assert (split.images.names, split.partial.tolist()) == (["000005", "b"], [True, False])
    assert [row[:3] for row in files.rows(split, "truth")] == [
        ("000005", "cat", Flag.COUNTED),
        ("b", "cat", Flag.REJECTED),
    ]
    files.write("found.csv", table("b,cat,", "b,cat,maybe", extra=",verdict"))
    with pytest.raises(InputError, match=r"line 3, verdict: .*'maybe'"):
        files.load("found.csv")


def test_an_unreadable_image_keeps_its_truth(files):
    files.write("images/b.png", b"")
    files.write("t/b.txt", "0 .5 .5 .2 .2")
    split = files.load("t")
    assert len(split.truth) == 1
    assert "'b'" in split.notes[0]


def test_the_limit_on_boxes_counts_every_file(files):
    files.write("d.csv", table(*["b,cat"] * 5_000))
    files.write("one.csv", table("b,cat"))
    assert len(files.load(detections=["d.csv", "d.csv"]).detections) == 10_000
    with pytest.raises(InputError, match="'b' is over the limit of 10,000 boxes"):
        files.load(detections=["d.csv", "d.csv", "one.csv"])


def test_a_no_break_space_is_a_space(files):
    files.image("images/my cat.jpg")
    files.write("d.csv", table("my\xa0cat,big\xa0cat", "b,big cat"))
    assert [row[:2] for row in files.detections("d.csv")] == [("b", "big cat"), ("my cat", "big cat")]


def test_urls_read_as_paths_do(files):
    files.write("labels/b.txt", "0 .5 .5 .2 .2")
    files.write("data.yaml", "names: [cat]")
    files.write("d.csv", table("b,cat"))
    memory, url = fsspec.filesystem("memory"), f"memory://{files.root.name}"
    memory.put(str(files.root), url, recursive=True)
    remote = load_split(f"{url}/images", truth=[f"{url}/data.yaml"], detections=[f"{url}/d.csv"])
    memory.rm(url, recursive=True)
    for side in ("truth", "detections"):
        assert files.rows(remote, side) == files.rows(files.load("data.yaml", "d.csv"), side) != []


def test_messages_hold_no_password():
    assert str(Location("memory://me:secret@host/a?token=secret")) == "memory://host/a"


def test_both_unicode_forms_are_one_label(files):
    files.write("t.csv", table("b,caf\u00e9", "b,cafe\u0301"))
    assert files.load("t.csv").labels == ("café",)


@pytest.mark.parametrize("images", ["gone", None])
def test_a_listing_with_shapes_needs_no_image(files, images):
    listing = replace(ImageList.of(["a.jpg", "c.jpg"]), shapes=np.array([[10, 10], [200, 100]]))
    files.write("t/c.txt", "0 .5 .5 .2 .2")
    options = {"images": images, "listing": listing, "subset": files.write("list.txt", "c")}
    assert files.truth("t", **options) == [("c", "0", Flag.COUNTED, 80, 40, 120, 60)]
    files.write("t.csv", table("c,cat,20,10", extra=",width,height"))
    with pytest.raises(InputError, match="which is 200x100"):
        files.load("t.csv", **options)


def test_the_short_cut_finds_what_the_whole_lookup_does(monkeypatch):
    random = np.random.default_rng(0)

    def path(endings):
        folders = random.choice(["a", "b", "A", "0.tar", "..", ""], random.integers(3))
        return "/".join([*folders, random.choice(["1", "01", "x", "X", "y-2"]) + random.choice(endings)])

    paths = [list({path([".jpg", ".png"]) for _ in range(4)}) for _ in range(200)]
    lookups, spellings = (
        [ImageLookup(ImageList.of(own)) for own in paths],
        [path(["", ".jpg"]) for _ in range(60)],
    )
    assert sum(lookup._only_with_its_name(each) >= 0 for lookup in lookups for each in spellings) > 500
    found = [list(map(lookup.find, spellings)) for lookup in lookups]
    monkeypatch.setattr(ImageLookup, "_only_with_its_name", lambda *_: -1)
    assert found == [list(map(lookup.find, spellings)) for lookup in lookups]
