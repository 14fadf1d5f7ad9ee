import asyncio
import contextlib
import threading

import pytest

from ctxdask.cli.demo import write_scenes
from ctxdask.formats.listing import list_images
from ctxdask.fs import Location
from ctxdask.review.collection import Collection
from ctxdask.review.judging import Judging
from ctxdask.review.server import Review, listen, serve
from tests.review.driver import CHROMIUM, chromium
from tests.workspace import SIZE


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "images/deep").mkdir(parents=True)
    write_scenes(tmp_path, ["a", "b", "000005", "=cmd", "deep/a", "x,y", "b "], size=SIZE)
    return tmp_path / "images"


@pytest.fixture
def start(photos):
    """Opens verdicts.csv on the images, with no index, as each new server does."""

    def start():
        collection = Collection(Location(str(photos)), list_images(str(photos)), None)
        return Judging(collection, photos.with_name("verdicts.csv"))

    return start


@pytest.fixture
def served():
    """Serves a `Judging` from a thread, and gives the review and its address."""

    @contextlib.contextmanager
    def running(review):
        stop, listener = threading.Event(), listen(0)
        thread = threading.Thread(
            target=asyncio.run, args=[serve(review, listener, lambda: asyncio.to_thread(stop.wait))]
        )
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/?token={review.access.token}"
        stop.set()
        thread.join()

    with contextlib.ExitStack() as stack:
        yield lambda judging: (review := Review(judging, "index"), stack.enter_context(running(review)))


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("needs Chromium")
    with chromium() as browser:
        yield browser
