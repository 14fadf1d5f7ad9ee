"""Working the review page as a person does. The benchmark and the docs' picture use this too."""

import contextlib
import shutil
import subprocess
import sys

import numpy as np
from playwright.sync_api import sync_playwright

from ctxdask.core.boxes import pairwise_iou

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        yield browser
        browser.close()


@contextlib.contextmanager
def review_command(*arguments, **options):
    """The process of `ctxdask review`, and the address that it prints."""
    command = [sys.executable, "-m", "ctxdask", "review", *map(str, arguments), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


class Tab:
    def __init__(self, browser, address, width=1440, height=860):
        self.page = browser.new_page(viewport={"width": width, "height": height})
        self.address, self.errors, self.requests = address, [], []
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("console", lambda message: self.errors.append(message.text))
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.set_default_timeout(90_000)
        self.page.goto(address)
        self.press = self.page.keyboard.press

    def until(self, selector, count=1):
        self.page.locator(selector).nth(count - 1).wait_for(state="attached")

    def until_text(self, selector, text):
        self.page.locator(selector, has_text=text).wait_for()

    def finds(self, label):
        address = self.address.replace("/?", "/api/state?")
        return self.page.request.get(
            address, params={"label": label, "token": address.rpartition("=")[2]}
        ).json()["finds"]

    def open_image(self, name):
        self.until(".card")
        with self.page.expect_response(
            lambda response: "api/images" in response.url and "part=&" not in response.url
        ):
            self.page.fill("#part", name)
        self.page.get_by_title(name, exact=True).click()
        self.until_drawable()

    def until_drawable(self):
        self.until("#editor[open] #accept-shown:enabled")

    def drag(self, size, start, end):
        """Between two points of the open image, in its pixels."""
        stage, mouse = self.page.locator("#stage").bounding_box(), self.page.mouse
        points = np.array([start, end]) / size * (stage["width"], stage["height"]) + (stage["x"], stage["y"])
        mouse.move(*points[0])
        mouse.down()
        mouse.move(*points[1], steps=2)
        mouse.up()

    def name_label(self, label):
        self.page.fill("#name", label)
        self.press("Enter")

    def until_round(self, number):
        """Wait until all of its finds have been on screen."""
        self.until_text("#tally", f"Round {number} ")
        self.until_text("#accept", "and search again")

    def reject_wrong(self, label, is_right):
        """Click the finds for whose image and box `is_right` is false. Return their number."""
        wrong = [n for n, find in enumerate(self.finds(label)) if not is_right(find["image"], find["box"])]
        for position in wrong:
            self.page.locator(".card").nth(position).click()
        return len(wrong)


def matches(box, truth):
    return pairwise_iou(np.array([box]), np.array(truth).reshape(-1, 4)).max(initial=0) >= 0.5
