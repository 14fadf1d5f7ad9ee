"""The report in a real browser, and the picture of one image."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from ctxdask.front.cli import main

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
        page, requests = browser.new_page(viewport={"width": width, "height": 800}), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        seen = page.evaluate("""() => ({
            text: document.body.innerText,
            answer: document.querySelector('.answer').innerText,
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
    assert f"{100 * metrics['before']['mean']:.1f} → {100 * metrics['after']['mean']:.1f}" in seen["answer"]
    sections = "rescore-labels search-labels cues kernels learned raised lowered finds time"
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


def test_show_draws_an_image_of_either_store(clean, tmp_path, capsys):
    heights = []
    for image in ("a04", "t03.jpg"):
        assert main(["show", str(clean.output), image, "--to", str(tmp_path / "sheet.png")]) == 0
        with Image.open(tmp_path / "sheet.png") as sheet:
            heights.append(sheet.height)
            assert np.asarray(sheet).std() > 30
    assert heights[0] > heights[1]  # only [apply] has boxes before and after
    assert main(["show", str(clean.output), "absent"]) == 1
    assert "no image 'absent'" in capsys.readouterr().err
