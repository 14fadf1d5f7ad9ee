"""The process that touches pixels, run by `sandbox`. Requests and replies are pickles on its pipes."""

import faulthandler
import os
import pickle
import queue
import signal
import sys
import threading
from typing import Any, BinaryIO

from ctxdask.core.errors import CtxdaskError, ImageError


def _receive(pipe: BinaryIO, requests: queue.SimpleQueue[bytes]) -> None:
    """Pass requests on, and end the process with its worker, even in the middle of an image."""
    try:
        while True:
            requests.put(pickle.load(pipe))
    finally:
        os._exit(0)


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C must not look like a crash on an image
    incoming, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # a detector may print
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_receive, args=(incoming, requests), daemon=True).start()
    work: Any = None
    while True:
        request = requests.get()
        try:
            kind, payload, seconds = pickle.loads(request)
            faulthandler.dump_traceback_later(seconds, exit=True)  # fires even if the GIL is held
            if kind == "prepare":
                work = payload
                reply = True, work.prepare()
            else:
                reply = True, work(payload)
        except Exception as error:
            ours = isinstance(error, CtxdaskError)
            blame = CtxdaskError if ours and not isinstance(error, ImageError) else ImageError
            reply = False, blame(str(error) if ours else repr(error))
        faulthandler.cancel_dump_traceback_later()
        sys.stdout.flush()
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    serve()
