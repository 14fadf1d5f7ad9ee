"""Outputs that released versions stored."""

import tarfile
from pathlib import Path


def unpack(name, folder):
    with tarfile.open(Path(__file__).parent / f"fixtures/{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
