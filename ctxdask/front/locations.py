"""Paths and URLs as users type them."""

import os
from pathlib import Path
from urllib.parse import urlsplit

from ctxdask.core.errors import InputError

Location = str | os.PathLike[str]


def locate(given: Location, start: Path | None = None) -> str:
    """An absolute path or a URL, which means the same to a worker in another folder."""
    text = os.fspath(given)
    if "://" in text:
        if urlsplit(text).password:
            raise InputError(
                "A URL holds a password. Give credentials in the environment or a credentials file."
            )
        return text.rstrip("/")
    path = (start or Path.cwd()) / os.path.expanduser(text)
    if "\\" in text and not path.exists():  # typed on Windows
        return locate(text.replace("\\", "/"), start)
    return os.path.realpath(path) if ".." in path.parts else os.path.abspath(path)
