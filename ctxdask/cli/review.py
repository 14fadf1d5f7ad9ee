"""`ctxdask review`."""

import asyncio
import contextlib
import os
import secrets
import sys
import threading
import webbrowser
from argparse import Namespace
from pathlib import Path

from ctxdask.core.errors import InputError
from ctxdask.core.messages import printable, redact
from ctxdask.core.paths import locate
from ctxdask.review.collection import Collection
from ctxdask.review.judging import Judging
from ctxdask.review.server import Review, listen, serve


def _has_a_screen() -> bool:
    """Without one, `webbrowser` would start a text browser in this terminal."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))


def run_review(arguments: Namespace) -> None:
    if "://" in arguments.verdicts:
        raise InputError(
            "--verdicts takes a file on a disk, which can be locked. The images may be anywhere."
        )
    if not 0 <= arguments.port < 2**16:
        raise InputError("A port is from 1 to 65535. Choose another --port.")
    collection = Collection.open(arguments.index)
    try:
        listener = listen(arguments.port)
    except OSError as error:
        raise InputError(
            f"Port {arguments.port} cannot be used: {os.strerror(error.errno or 0)}. Choose another --port."
        ) from None
    with listener:
        review = Review(
            Judging(collection, Path(locate(arguments.verdicts))), redact(locate(arguments.index))
        )
        port = listener.getsockname()[1]
        print(f"http://127.0.0.1:{port}/?token={review.access.token}", flush=True)
        lines = [f"Each verdict is saved at once in {review.judging.path}. Ctrl+C stops the server."]
        if collection.advice:
            lines.append(
                "This job has no deep features, so the page only shows its finds. To search from verdicts, "
                f"run: {collection.advice}"
            )
        if arguments.no_browser or not _has_a_screen():
            lines.append(
                f"From another machine, first run there: ssh -N -L {port}:127.0.0.1:{port} THIS-HOST"
            )
        else:
            review.access.launch = secrets.token_urlsafe(24)
            address = f"http://127.0.0.1:{port}/?launch={review.access.launch}"
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        print(printable("\n".join(lines)), file=sys.stderr, flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            asyncio.run(serve(review, listener))
