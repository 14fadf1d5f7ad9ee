"""The page, in Chromium."""

import io
import json

import pandas as pd
import pytest
from PIL import Image

from ctxdask.cli.main import main
from ctxdask.core.boxes import CORNERS, areas, pairwise_iou
from ctxdask.review.collection import Collection
from ctxdask.review.judging import Judging
from tests.review.driver import Tab, matches, review_command
from tests.workspace import SIZE

HOSTILE = "=<img src=x onerror=alert(1)>"


def test_from_one_box_through_three_rounds_to_a_data_set(browser, indexed, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    truth = pd.concat(pd.read_csv(indexed.folder / f"{part}-truth.csv") for part in ("train", "apply"))
    cars = truth[truth["label"] == "car"]
    first, wrong = cars.iloc[areas(cars[CORNERS].to_numpy()).argmax()], 0
    with review_command(indexed.folder / "index") as (server, address):
        tab = Tab(browser, address)
        tab.open_image(first["image"])
        tab.drag(SIZE, *first[CORNERS].to_numpy(float).reshape(2, 2))
        tab.name_label("car")
        for number in (1, 2, 3):
            tab.until_round(number)
            wrong += tab.reject_wrong(
                "car", lambda name, box: matches(box, cars[cars["image"] == name][CORNERS].to_numpy())
            )
            tab.press("Enter")
        tab.until_text("#tally", f"Round 4 · {91 - wrong} accepted, {wrong} rejected")
        assert not tab.errors
        assert all(url.startswith(address.partition("?")[0]) for url in tab.requests)
        server.kill()
        tab.press("n")
        tab.until_text(".badge", "Not saved")
        tab.until_text("#message", "The server has stopped")
        tab.page.close()
    verdicts = pd.read_csv("verdicts.csv")
    assert len(verdicts) == 91
    assert verdicts[CORNERS].iloc[0].tolist() == pytest.approx(first[CORNERS].tolist(), abs=0.5)
    for _, own in verdicts.groupby("image"):  # nothing was offered twice
        assert (pairwise_iou(*[own[CORNERS].to_numpy()] * 2) > 0.42).sum() == len(own)
    accepted = verdicts[verdicts["verdict"] == "yes"]
    assert len(accepted) > 5

    where = ["--images", str(indexed.folder / "images"), "--index", str(indexed.folder / "index")]
    assert main(["export", "--truth", "verdicts.csv", *where, "--format", "coco", "--to", "set"]) == 0
    assert "still unjudged" in capsys.readouterr().err
    exported = json.loads((tmp_path / "set/annotations.json").read_text())
    assert len(exported["annotations"]) == len(accepted)
    assert {image["file_name"] for image in exported["images"]} == set(accepted["image"] + ".jpg")
    assert main(["search", str(indexed.folder / "index"), "--examples", "verdicts.csv", "--top", "3"]) == 0


@pytest.fixture
def waiting(start, photos, served):
    """A page on thirty blank rows."""
    rows = [
        f"{name},'{HOSTILE},{x},30,{x + 25},70,\n"
        for name in ("a", "b", "=cmd", "5", "deep/a")
        for x in range(0, 156, 26)
    ]
    photos.with_name("verdicts.csv").write_text("image,label,x0,y0,x1,y1,verdict\n" + "".join(rows))
    review, address = served(start())
    return address, lambda: pd.read_csv(review.judging.path).fillna("")


def test_only_finds_that_were_on_screen_are_accepted(browser, waiting):
    address, rows = waiting
    tab = Tab(browser, address, 390, 700)
    tab.until_text("#accept", "Accept these 4 and show 26 more")
    assert tab.page.evaluate("document.documentElement.scrollWidth") == 390
    assert tab.page.inner_text("#labels .name") == HOSTILE
    tab.page.keyboard.down("Enter")
    tab.until_text("#tally", "4 accepted")
    tab.until_text("#accept", "Accept these 4 and show 22 more")
    tab.page.keyboard.down("Enter")  # still held
    tab.page.keyboard.up("Enter")
    tab.press("s")
    tab.until_text("#tally", "1 skipped")
    assert rows()["verdict"].tolist() == ["yes"] * 4 + ["skip"] + [""] * 25
    assert not tab.errors
    tab.page.close()


def test_keys_mending_drawing_and_undo_after_a_reload(browser, waiting):
    address, rows = waiting
    tab = Tab(browser, address)
    tab.until_round(1)
    for key in ("x", "c", "4", "Escape", "ArrowRight", " "):
        tab.press(key)
    tab.until_drawable()
    tab.drag(SIZE, (51, 70), (50, 80))
    tab.until("#stage .selected[data-verdict=yes]")
    tab.drag(SIZE, (140, 110), (100, 90))
    tab.until("#stage [data-verdict=yes]", 2)
    judged = rows().query("verdict != ''")
    assert judged["verdict"].to_dict() == {1: "yes", 2: "no", 29: "no", 30: "yes"}
    assert judged.loc[[1, 30], CORNERS].round().to_numpy().tolist() == [[26, 30, 50, 80], [100, 90, 140, 110]]
    tab.page.reload()
    tab.until_text("#accept", "Accept the other 27")
    tab.press("u")
    tab.press("Control+z")
    tab.until_text("#tally", "0 accepted, 2 rejected")
    assert (len(rows()), rows().loc[1, "y1"]) == (30, 70)
    assert not tab.errors
    tab.page.close()


def test_a_dropped_crop_starts_a_search_and_a_jobs_finds_are_a_first_round(
    browser, indexed, served, tmp_path
):
    collection = Collection.open(str(indexed.output))
    tab = Tab(browser, served(Judging(collection, tmp_path / "verdicts.csv"))[1])
    tab.until_round(1)
    label = collection.job_labels[0]
    assert [find["image"] for find in tab.finds(label)] == [
        find.image for find in collection.job_finds(label)
    ]
    Image.fromarray(collection.index.pixels("t00")[40:100, 40:120]).save(crop := io.BytesIO(), "PNG")
    tab.page.set_input_files(
        "#file-input", {"name": "a.png", "mimeType": "image/png", "buffer": crop.getvalue()}
    )
    tab.name_label("new")
    tab.until_text("#hint", "not “new”")
    assert len(tab.finds("new")) == 30
    assert not tab.errors
    tab.page.close()


def test_a_second_tab_follows_and_a_second_label_is_drawn_and_undone(browser, waiting):
    address, rows = waiting
    tab, other = Tab(browser, address), Tab(browser, address)
    other.until_round(1)
    tab.until_round(1)
    tab.press("n")
    tab.until_text("#tally", "1 rejected")
    other.press("Enter")
    other.until_text("#message", "No find is left")
    assert rows()["verdict"].tolist() == ["no"] + ["yes"] * 29
    other.page.close()
    for key in (" ", "l"):
        tab.press(key)
    tab.until_drawable()
    tab.drag(SIZE, (100, 80), (140, 110))
    tab.name_label("007")
    tab.until_text("#labels [aria-current=true]", "007")
    assert rows().iloc[-1][["image", "label", "verdict"]].tolist() == ["a", "007", "yes"]
    tab.until("#editor:not([open])")
    tab.press("u")
    tab.until_text("#tally", "29 accepted")
    tab.press("u")
    tab.until_text("#accept", "Accept the other 29")
    assert not tab.errors
    tab.page.close()
