"""Progress and notes, on standard error."""

import sys
import time
from datetime import datetime
from typing import Any

from tqdm import tqdm

from ctxdask.core.messages import printable

_LOG_SECONDS = 15


def say(message: str) -> None:
    tqdm.write(printable(message), file=sys.stderr)


def _stamped(line: str) -> str:
    return f"{datetime.now().astimezone().isoformat(timespec='seconds')} {line}"


def announce(title: str) -> None:
    """The start of a stage whose number of tasks is not known yet."""
    say(title if sys.stderr.isatty() else _stamped(title))


class Progress:
    """A bar on a terminal; in a log, the same figures as a timestamped line now and then."""

    def __init__(self, title: str, total: int, done: int, unit: str) -> None:
        self._style: dict[str, Any] = {"total": total, "initial": done, "unit": f" {unit}"}
        self._title, self._done = title, done
        self._bar = tqdm(desc=title, file=sys.stderr, disable=None, smoothing=0, **self._style)
        self._started = self._logged = time.monotonic()

    def advance(self, count: int) -> None:
        self._done += count
        self._bar.update(count)
        now = time.monotonic()
        if self._bar.disable and (now - self._logged > _LOG_SECONDS or self._done == self._style["total"]):
            self._logged = now
            meter = tqdm.format_meter(
                self._done, elapsed=now - self._started, prefix=self._title, ncols=0, **self._style
            )
            say(_stamped(meter))

    def close(self) -> None:
        self._bar.close()
