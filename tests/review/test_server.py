"""Who the server answers, and the pictures that it makes."""

import http.client
import io
import json
import threading
from urllib.parse import urlencode, urlsplit

import numpy as np
import psutil
import pytest
from PIL import Image

from ctxdask.formats.images import decode_image
from ctxdask.review.pictures import picture

VERDICT = {"label": "c", "verdicts": [{"image": "a", "box": [10, 10, 50, 50], "answer": "yes"}]}


@pytest.fixture
def ask(start, served):
    review, address = served(start())

    def ask(path, body=None, headers=None, **query):
        connection = http.client.HTTPConnection("127.0.0.1", urlsplit(address).port, timeout=30)
        content = json.dumps(body) if isinstance(body, dict) else body
        target = f"{path}?{urlencode({'token': review.access.token} | query)}"
        connection.request("GET" if body is None else "POST", target, content, headers or {})
        response = connection.getresponse()
        response.content = response.read()
        connection.close()
        return response

    ask.review, ask.port = review, urlsplit(address).port
    return ask


@pytest.mark.parametrize(
    "wrong",
    [
        {"token": ""},
        {"token": "é"},
        {"headers": {"Host": "rebound.example"}},
        {"headers": {"Host": "localhost.example:80"}},
        {"headers": {"Origin": "http://localhost:1"}},
        {"headers": {"Origin": "null"}},
    ],
)
def test_strangers_are_refused_everywhere(ask, wrong):
    for path in ("/", "/main.js", "/api/state", "/picture", "/nothing"):
        response = ask(path, image="a", **wrong)
        assert response.status == 403
        assert ask.review.access.token.encode() not in response.content
    assert ask("/api/judge", VERDICT, **wrong).status == 403
    assert not ask.review.judging.path.exists()


def test_it_listens_on_loopback_and_works_through_a_tunnel(ask):
    own = [c.laddr.ip for c in psutil.Process().net_connections() if c.laddr.port == ask.port]
    assert own == ["127.0.0.1"]
    assert ask("/api/judge", VERDICT, {"Host": "localhost:9", "Origin": "http://localhost:9"}).status == 200
    assert ask.review.judging.path.read_text().endswith("a,c,10,10,50,50,yes\n")


def test_the_address_that_launches_the_browser_works_once(ask):
    ask.review.access.launch = "once"
    assert ask("/api/state", token="", launch="once").status == 403
    assert ask("/", token="", launch="once").headers["Location"] == f"/?token={ask.review.access.token}"
    assert ask("/", token="", launch="once").status == 403


def test_only_the_collections_images_are_served(ask, photos):
    Image.new("RGB", (9, 9)).save(photos.with_name("private.jpg"))
    assert ask("/picture", image="deep/a").headers["Content-Type"] == "image/jpeg"
    for name in ("../private", "../private.jpg", str(photos.with_name("private.jpg")), "deep/../a", "*", ""):
        assert ask("/picture", image=name).status == 404
    for path in ("/../server.py", "/%2e%2e/guard.py", "/other.js", "/crop/../lock", "/crop/" + "0" * 32):
        assert ask(path).status == 404


def test_bad_requests_name_their_cause_and_change_nothing(ask):
    def verdict(label="c", **fields):
        return {"label": label, "verdicts": [*VERDICT["verdicts"], VERDICT["verdicts"][0] | fields]}

    cases = [
        (ask("/api/judge", b"{"), 400, "truncated"),
        (ask("/api/judge", verdict(answer="maybe")), 400, "maybe"),
        (ask("/api/judge", verdict(box=[50, 10, 10, 50])), 400, "inside its image"),
        (ask("/api/judge", verdict(box=[500, 10, 600, 50])), 400, "inside its image"),
        (ask("/api/judge", verdict(box=[10, 10, 1e9, 50])), 400, "inside its image"),
        (ask("/api/judge", verdict(image="z")), 404, "no image 'z'"),
        (ask("/api/judge", verdict("two\nlines")), 400, "one line"),
        (ask("/api/judge", verdict(" ")), 400, "one line"),
        (ask("/api/judge", b"", {"Content-Length": str(2**21)}), 413, "1 MiB"),
        (ask("/crop", b"", {"Content-Length": str(2**26)}, label="c"), 413, "32 MiB"),
        (ask("/crop", b"<svg/>", label="c"), 400, "not an image"),
        (ask("/picture", image="a", region="0,0,900,9"), 400, "not inside"),
        (ask("/picture", image="a", side="-1"), 400, "whole number"),
    ]
    for response, status, cause in cases:
        assert (response.status, cause in response.content.decode()) == (status, True), response.content
    assert not ask.review.judging.path.exists()


def test_a_verdict_does_not_wait_for_a_search_or_a_picture(ask):
    release = threading.Event()
    for threads in [ask.review.searches, *[ask.review.pictures] * 6]:
        threads.submit(release.wait)
    try:
        assert ask("/api/judge", VERDICT).status == 200
        assert json.loads(ask("/api/state").content)["labels"][0]["yes"] == 1
    finally:
        release.set()


@pytest.mark.parametrize(("format", "orientation"), [("JPEG", 1), ("JPEG", 6), ("JPEG", 3), ("TIFF", 8)])
@pytest.mark.parametrize("side", [50, 400])
def test_a_picture_is_that_region_of_the_upright_image(format, orientation, side):
    cells = np.random.default_rng(0).integers(0, 256, (9, 12, 3), np.uint8)
    image, exif = Image.fromarray(cells).resize((1203, 901)), Image.Exif()
    exif[0x0112] = orientation
    image.save(file := io.BytesIO(), format, exif=exif)
    shown = Image.open(io.BytesIO(picture(file.getvalue(), side, (100, 300, 700, 600))))
    plain = Image.fromarray(decode_image(file.getvalue())[300:600, 100:700]).resize((side, side // 2))
    assert np.abs(np.array(shown, int) - np.array(plain)).mean() < 8
