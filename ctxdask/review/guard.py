"""Who may ask: a request needs the token, a loopback name as its host, and no origin but the page's own."""

import asyncio
import hmac
import secrets
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec
from tornado.web import HTTPError, RequestHandler, stream_request_body

from ctxdask.core.errors import CtxdaskError
from ctxdask.core.messages import redact

# Any port will do, since an SSH tunnel may start at another. A name that DNS could rebind will not.
_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'; sandbox",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

Result = TypeVar("Result")


@dataclass
class Access:
    """The token travels in each URL, since a cookie would also go to every other port of this machine."""

    token: str = field(default_factory=lambda: secrets.token_urlsafe(24))
    # Other users can read a browser's command line, so the address that launches it works only once.
    launch: str | None = None


def same_secret(given: str, secret: str | None) -> bool:
    return secret is not None and hmac.compare_digest(given.encode(), secret.encode())


class Refusal(HTTPError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(status)
        self.message = message


@stream_request_body
class Guarded(RequestHandler):
    """Checks a request before reading its body, and answers a failure with its cause as plain text."""

    max_body_bytes = 0

    @property
    def access(self) -> Access:
        return self.settings["access"]

    def set_default_headers(self) -> None:
        self.clear_header("Server")
        for name, value in _HEADERS.items():
            self.set_header(name, value)

    def prepare(self) -> None:
        self.body, headers = bytearray(), self.request.headers
        if "Host" not in headers or self.request.host_name not in _LOOPBACK_NAMES:
            raise Refusal(403, "Open this page at 127.0.0.1 or localhost. From elsewhere, use an SSH tunnel.")
        if headers.get("Origin") not in (None, f"http://{self.request.host}"):
            raise Refusal(403, "Requests from other pages are refused.")
        if not self.is_authorised():
            raise Refusal(
                403, "Open the whole address that `ctxdask review` printed; it is new at each start."
            )
        if (length := headers.get("Content-Length", "0")).isdecimal() and int(
            length[:20]
        ) > self.max_body_bytes:
            raise Refusal(413, f"This is over the limit of {self.max_body_bytes / 2**20:g} MiB.")
        self.request.connection.set_max_body_size(self.max_body_bytes)  # type: ignore[union-attr]

    def is_authorised(self) -> bool:
        return same_secret(self.text("token"), self.access.token)

    def data_received(self, chunk: bytes) -> None:
        self.body += chunk

    def text(self, name: str) -> str:
        """A query argument, exactly: Tornado's own getters change white space and control characters."""
        return self.decode_argument(self.request.query_arguments.get(name, [b""])[-1], name) or ""

    def number(self, name: str) -> int:
        if not (text := self.text(name) or "0").isdecimal() or len(text) > 9:
            raise Refusal(400, f"`{name}` must be a whole number.")
        return int(text)

    async def run(self, threads: Executor, work: Callable[..., Result], *arguments: Any) -> Result:
        try:
            return await asyncio.get_running_loop().run_in_executor(threads, work, *arguments)
        except FileNotFoundError as error:
            raise Refusal(404, redact(str(error))) from None
        except (CtxdaskError, msgspec.DecodeError) as error:
            raise Refusal(400, str(error)) from None
        except OSError as error:
            raise Refusal(503, redact(str(error))) from None

    def write_error(self, status_code: int, **details: Any) -> None:
        error = details.get("exc_info", (None, None))[1]
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.finish(error.message if isinstance(error, Refusal) else f"{status_code} {self._reason}")

    def log_exception(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if not isinstance(error, HTTPError):
            self.request.uri = self.request.path  # Tornado logs it, and the query has the token
            super().log_exception(kind, error, traceback)
