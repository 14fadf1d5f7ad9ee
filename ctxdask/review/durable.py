"""Replacing a local file so that a crash leaves the old bytes or the new."""

import os
import shutil
from pathlib import Path


def replace_file(path: Path, content: bytes, scratch: Path) -> None:
    """Return once `content` is on the disk. `scratch` is a locked folder on that disk."""
    partial = scratch / "partial"
    partial.unlink(missing_ok=True)
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    if path.exists():
        shutil.copymode(path, partial)
    partial.replace(path)
    if os.name == "posix":  # the new name is durable only once its folder is
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
