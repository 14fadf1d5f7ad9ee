"""Users' text in messages."""

import difflib
import re
from collections.abc import Iterable, Sequence
from typing import Any

# A password, a token given as an http user's name, or a query, which may sign the URL.
_USER = re.compile(r"(?<=://)[^/\s:@]*:[^/\s]*@|(?:(?<=http://)|(?<=https://))[^/\s]*@")
_QUERY = re.compile(r"""(://[^\s?'"]*)\?(?:(?!::|: )[^\s'"])*""")


def redact(text: str) -> str:
    """`text` without the secrets of any URL in it."""
    return _QUERY.sub(r"\1", _USER.sub("", text))


def printable(text: str) -> str:
    """`text` with control characters other than new lines written out, so that none can act."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def pluralize(n: Any, noun: str, plural: str = "s") -> str:
    """As in "1 image" and "1,200 images"."""
    return f"{n:,} {noun}{'' if n == 1 else plural}"


def format_names(names: Sequence[str], most: int = 5, total: int | None = None) -> str:
    """The first few names, for a message. There are `total` in all, if `names` holds only the first."""
    total = len(names) if total is None else total
    more = f" and {total - most:,} more" if total > most else ""
    return ", ".join(repr(name[:100]) for name in names[:most]) + more


def did_you_mean(given: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(given.lower()[:100], by_lower_case, 1, cutoff=0)[0]
    return f"did you mean {by_lower_case[nearest]!r}?"
