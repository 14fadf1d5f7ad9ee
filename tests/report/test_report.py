"""The report in a real browser, and the picture of one image."""

import itertools
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from ctxdask.cli.main import main
from ctxdask.fs import Location
from ctxdask.pipeline.query import output_at
from ctxdask.report import examples, html, show
from ctxdask.report.drawing import Picture
from ctxdask.report.images import ImageSource

HOSTILE = "<script>document.title='x'</script>\"'"


def browse(path, width=1200):
    """What a reader sees, with every request that the page made."""
    executable = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if executable is None:
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable)
        tab, requests = browser.new_page(viewport={"width": width, "height": 800}), []
        tab.on("request", lambda request: requests.append(request.url))
        tab.goto(path.as_uri())
        seen = tab.evaluate("""() => ({
            text: document.body.innerText,
            answer: [...document.querySelectorAll('.answer')].map(line => line.innerText),
            scripts: document.scripts.length,
            broken: [...document.images].filter(image => !image.naturalWidth).length,
            width: document.documentElement.scrollWidth,
            filled: [...document.querySelectorAll('[id]:has(img, td)')].map(element => element.id),
        })""")
        browser.close()
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert (seen["scripts"], seen["broken"], seen["width"]) == (0, 0, width)
    return seen


@pytest.mark.parametrize("width", [1200, 360])
def test_the_report_opens_with_the_answer(clean, width):
    seen, metrics = browse(clean.output / "report.html", width), clean.metrics()["rescore"]
    assert (
        f"{100 * metrics['before']['mean']:.1f} → {100 * metrics['after']['mean']:.1f}" in seen["answer"][1]
    )
    assert f"removes {metrics['at_equal']['false_removed']} of the detector's" in seen["answer"][0]
    sections = "baselines labels rescore-labels search-labels cues kernels learned raised lowered finds time"
    assert seen["filled"] == sections.split()


def test_without_truth_it_has_pictures_and_users_text_stays_text(finished):
    for name in ("train/truth", "train/detections", "apply/detections"):
        path = finished.folder / f"{name}.csv"
        pd.read_csv(path).replace({"label": {"car": HOSTILE}}).to_csv(path, index=False)
    (finished.folder / "apply/images/&lt;img src=x&gt;.jpg").write_text("broken")
    finished.run(apply__truth=[])
    seen = browse(finished.output / "report.html")
    assert {"raised", "finds", "failures"} <= set(seen["filled"])
    assert HOSTILE in seen["text"]
    assert "&lt;img src=x&gt;" in seen["text"]


def test_the_report_is_redrawn_only_when_needed(finished):
    path = finished.output / "report.html"
    before = path.stat().st_mtime_ns
    finished.run()
    assert path.stat().st_mtime_ns == before
    path.unlink()
    finished.run()
    assert "The search's best finds" in path.read_text()


def test_training_alone_has_pictures_too(finished):
    metrics = finished.run(apply=None)
    seen = browse(finished.output / "report.html")
    assert {"rescore-labels", "search-labels", "raised", "lowered"} <= set(seen["filled"])
    figure = metrics["search"]["out_of_fold"]["after"]["mean"]
    assert 0.1 < figure < 1
    assert f"{100 * figure:.1f} out of fold" in seen["answer"][-1]
    curves = re.findall(r'<polyline class="after" points="\d', (finished.output / "report.html").read_text())
    assert len(curves) == 6  # three labels, rescored and searched for
    assert "first 40 training images, which the model has seen" in seen["text"]


def test_the_page_stays_under_10_mb(clean, monkeypatch):
    """Thousands of labels, failures and notes, all long, and every picture's place filled with noise."""
    metrics, names = clean.metrics(), [f"{n}{'<' * 500}" for n in range(5000)]
    for job in ("rescore", "search"):
        for side in {"before", "after"} & set(metrics[job]):
            metrics[job][side]["labels"] |= dict.fromkeys(names, 0.5)
    metrics["search"]["training"] |= dict.fromkeys(names, metrics["search"]["training"]["car"])
    metrics["failed"]["apply"] = 10**6
    monkeypatch.setattr(html, "failed_images", lambda _: itertools.repeat(("<" * 999, "<" * 999), 10**6))
    noise = np.random.default_rng(0).integers(0, 2, (300, 400, 3), np.uint8) * 255
    monkeypatch.setattr(ImageSource, "pixels", lambda *_: noise)
    page = html.render(
        output_at(clean.output),
        {"apply": Location(str(clean.folder / "apply/images"))},
        metrics,
        {"notes": names, "seconds": {}},
    )
    assert "Failed images: 1,000,000" in page
    # This job has three labels, so add what the most that are drawn would take.
    per_label = len(re.search(r'id="learned".*?<h2>', page, re.DOTALL)[0]) / 3 + 5000  # with their curves
    find = len(examples._as_url(Picture(noise[:180, :240], (240, 180))))
    assert len(page.encode()) + html._LABELS_DRAWN * per_label + examples._MOST_FINDS * find < 10e6


def test_the_labels_drawn_are_those_that_changed_most():
    labels = [f"{n:03}" for n in range(100)]
    result = {
        "before": {"labels": dict.fromkeys(labels, 0.5)},
        "after": {"labels": dict.fromkeys(labels, 0.5)},
    }
    result["after"]["labels"] |= {"098": 0.1, "099": 0.9}
    assert html._labels_to_draw(labels, result) == [*labels[:22], "098", "099"]


@pytest.mark.parametrize("image", ["a04", "t03.jpg"])
def test_show_draws_an_image_of_either_store(clean, tmp_path, monkeypatch, image):
    titles, sheet = [], show.sheet
    monkeypatch.setattr(show, "sheet", lambda panels: titles.extend(t for t, _ in panels) or sheet(panels))
    assert main(["show", str(clean.output), image, "--to", str(tmp_path / "sheet.png")]) == 0
    with Image.open(tmp_path / "sheet.png") as picture:
        assert np.asarray(picture).std() > 30
    expected = ["Before", "After", "Sampling", "Geometry", "Texture", "Saliency", *["Prior"] * 6]
    assert [re.match(r"\w+", title)[0] for title in titles[:12]] == expected


def test_show_suggests_names(clean, capsys):
    assert main(["show", str(clean.output), "absent"]) == 1
    assert "no image 'absent'. Its images have names such as 'a00'" in capsys.readouterr().err


def test_a_table_that_is_scanned_on_the_workers_gives_the_same_pictures(clean, finished, monkeypatch):
    monkeypatch.setattr(html, "_CHUNKS_SCANNED_IN_PLACE", 0)
    (finished.output / "report.html").unlink()
    finished.run()
    pages = ((job.output / "report.html").read_text() for job in (clean, finished))
    first, second = (re.findall("<figure>.*?</figure>", page, re.DOTALL) for page in pages)
    assert first == second != []
