"""Paths and URLs as users type them."""

import os
import posixpath
from pathlib import Path
from urllib.parse import urlsplit

from ctxdask.core.errors import InputError

PathLike = str | os.PathLike[str]


def locate(given: PathLike, start: PathLike = ".") -> str:
    """An absolute path or a URL, which means the same to a worker in another folder."""
    text = os.fspath(given)
    if "://" in text:
        if any(urlsplit(link).password for link in text.split("::")):
            raise InputError(
                "A URL holds a password. Give credentials in the environment or a credentials file."
            )
        return text if text.endswith("://") else text.rstrip("/")
    if "://" in os.fspath(start) and not os.path.isabs(text):
        scheme, _, folder = os.fspath(start).partition("://")
        return locate(f"{scheme}://{posixpath.normpath(f'{folder}/{text}')}")
    path = Path(start).absolute() / os.path.expanduser(text)
    if "\\" in text and not path.exists():  # typed on Windows
        return locate(text.replace("\\", "/"), start)
    return os.path.realpath(path) if ".." in path.parts else os.path.abspath(path)
