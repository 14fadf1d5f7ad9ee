"""The page's server: its routes, and the threads that keep judging apart from searching."""

import asyncio
import json
import logging
import os
import secrets
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Annotated, Any

import msgspec
from tornado.httpserver import HTTPServer
from tornado.template import Template
from tornado.web import Application

from ctxdask.review import views
from ctxdask.review.guard import Access, Guarded, Refusal, same_secret
from ctxdask.review.judging import Judgement, Judging
from ctxdask.review.pictures import MAX_SIDE, picture
from ctxdask.review.records import Crop
from ctxdask.review.searching import Search

MAX_CROP_BYTES = 32 * 2**20
MAX_JSON_BYTES = 2**20

_ASSETS = {file.name: file for file in files("ctxdask.review").joinpath("page").iterdir()}
_TYPES = {"js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self' 'nonce-{}'; style-src 'self'; img-src 'self' blob:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)


@dataclass
class Review:
    judging: Judging
    source: str  # the index or output, as an absolute path or a URL
    access: Access = field(default_factory=Access)
    # One thread each, so that a verdict waits on no search and no picture.
    edits: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))
    searches: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))
    pictures: ThreadPoolExecutor = field(
        default_factory=lambda: ThreadPoolExecutor(min(max(os.cpu_count() or 1, 4), 6))
    )


class _Verdicts(msgspec.Struct):
    label: str
    verdicts: Annotated[list[Judgement], msgspec.Meta(max_length=1000)]
    only_new: bool = False


class _Handler(Guarded):
    @property
    def review(self) -> Review:
        return self.settings["review"]

    def send(self, content: bytes, kind: str) -> None:
        self.set_header("Content-Type", kind)
        self.finish(content)


class _Missing(_Handler):
    def get(self) -> None:
        raise Refusal(404, "There is no such page.")


class _Page(_Handler):
    def is_authorised(self) -> bool:
        return super().is_authorised() or same_secret(self.text("launch"), self.access.launch)

    def get(self) -> None:
        query, nonce = f"?token={self.access.token}", secrets.token_urlsafe(16)
        if self.text("launch"):
            self.access.launch = None
            self.redirect(f"/{query}")
            return
        # The map adds the token to the URLs by which the scripts import each other.
        imports = json.dumps({"imports": {f"./{n}": f"./{n}{query}" for n in _ASSETS if n.endswith(".js")}})
        page = Template(_ASSETS["index.html"].read_bytes()).generate(
            query=query, nonce=nonce, imports=imports
        )
        self.set_header("Content-Security-Policy", _POLICY.format(nonce))
        self.send(page, "text/html; charset=utf-8")


class _Asset(_Handler):
    def get(self, name: str, suffix: str) -> None:
        if name not in _ASSETS:
            raise Refusal(404, "There is no such file.")
        self.send(_ASSETS[name].read_bytes(), f"{_TYPES[suffix]}; charset=utf-8")


class _Picture(_Handler):
    async def get(self) -> None:
        side, judging = min(self.number("side") or MAX_SIDE, MAX_SIDE), self.review.judging
        image, region = self.text("image"), self.text("region")

        def make() -> bytes:
            corners = (
                msgspec.json.decode(f"[{region}]", type=tuple[float, float, float, float]) if region else ()
            )
            return picture(judging.collection.read(image), side, corners)

        content = await self.run(self.review.pictures, make)
        self.set_header("Cache-Control", "private, max-age=3600")
        self.send(content, "image/jpeg")


class _Crop(_Handler):
    async def get(self, digest: str) -> None:
        file = self.review.judging.crop_file(digest)
        self.send(await self.run(self.review.pictures, file.read_bytes), "image/png")


class _Upload(_Handler):
    max_body_bytes = MAX_CROP_BYTES

    async def post(self) -> None:
        add = self.review.judging.add_crop
        label = await self.run(self.review.pictures, add, self.text("label"), bytes(self.body))
        self.send(msgspec.json.encode({"label": label}), "application/json")


class _Api(_Handler):
    max_body_bytes = MAX_JSON_BYTES

    async def get(self, name: str) -> None:
        judging, label, image, page = (
            self.review.judging,
            self.text("label"),
            self.text("image"),
            self.number("page"),
        )
        calls = {
            "state": lambda: views.state(judging, label, self.number("round"), self.review.source),
            "images": lambda: views.images(judging, label, page, self.text("part")),
            "judged": lambda: views.judged(judging, label, self.text("answer"), page),
            "boxes": lambda: views.boxes(judging, image),
            "likely": lambda: [
                views.card(judging.collection, f) for f in Search(judging, label).in_image(image)
            ],
        }
        await self._answer(name, calls)

    async def post(self, name: str) -> None:
        judging, label = self.review.judging, self.text("label")

        def judge() -> dict[str, str]:
            given = msgspec.json.decode(self.body, type=_Verdicts)
            return {"label": judging.judge(given.label, given.verdicts, given.only_new)}

        calls = {
            "judge": judge,
            "undo": lambda: views.undone(judging, judging.undo()),
            "restore": lambda: judging.settle_lost(restore=True),
            "forget": lambda: judging.settle_lost(restore=False),
            "remove-crop": lambda: judging.remove_crop(Crop(label, self.text("digest"))),
            "search": lambda: Search(judging, label).next_round(),
            "finish": lambda: Search(judging, label).next_round(finishing=True),
        }
        await self._answer(name, calls)

    async def _answer(self, name: str, calls: dict[str, Any]) -> None:
        if name not in calls:
            raise Refusal(404, "There is no such call.")
        threads = self.review.searches if name in ("search", "finish", "likely") else self.review.edits
        self.send(msgspec.json.encode(await self.run(threads, calls[name])), "application/json")


def listen(port: int) -> socket.socket:
    """A socket on loopback. Port 0 is any free one."""
    listener = socket.create_server(("127.0.0.1", port), backlog=128)
    listener.setblocking(False)
    return listener


async def serve(review: Review, listener: socket.socket, until: Callable[[], Any] | None = None) -> None:
    """Answer requests until the awaitable that `until` makes is done, or else until cancelled."""
    routes: list[Any] = [
        ("/", _Page),
        (r"/([a-z]+\.(js|css|svg))", _Asset),
        ("/picture", _Picture),
        ("/crop", _Upload),
        ("/crop/([0-9a-f]{32})", _Crop),
        ("/api/([a-z-]+)", _Api),
    ]
    logging.getLogger("tornado.general").setLevel(logging.ERROR)
    application = Application(
        routes,
        review=review,
        access=review.access,
        default_handler_class=_Missing,
        log_function=lambda _: None,
    )
    server = HTTPServer(application, max_body_size=MAX_CROP_BYTES, body_timeout=300)
    server.add_socket(listener)
    try:
        await (until or asyncio.Event().wait)()
    finally:
        server.stop()
        await server.close_all_connections()
        for threads in (review.edits, review.searches, review.pictures):
            threads.shutdown(wait=False, cancel_futures=True)
