"""Users' text on a terminal."""


def printable(text: str) -> str:
    """`text` with control characters other than new lines written out, so that none can act."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
