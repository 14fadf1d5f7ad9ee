"""Finding the image that a user's file means, however it spells the name."""

import posixpath
import re
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from urllib.parse import unquote

import numpy as np

from ctxdask.core.errors import InputError
from ctxdask.core.messages import format_names
from ctxdask.formats.annotations import normalize_name
from ctxdask.formats.image_set import ARCHIVE_END
from ctxdask.formats.images import ImageList, stem
from ctxdask.fs import MAX_WHOLE_FILE_BYTES, Location

_SEVERAL = -2
_WHOLE_NUMBER = re.compile(r"0*(\d+)(?:\.0)?")
_USUAL_PATH = re.compile(
    r"(?:[\w.-]*+/)*+(?![0-9a-fA-F]{8}(?:-|__))([\w-]++)(?:\.(?:jpe?g|png|JPG))?", re.ASCII
)
_MIXER = 0x9E3779B97F4A7C15
_UPLOAD_PREFIX = re.compile(r"(?<![^/])[0-9a-f]{8}(-|__)(?=[^/]+$)")  # Label Studio's


class ImageLookup:
    """Tries the name, the path, the path less its leading folders, and then the file's name alone.

    All but the first forgive the extension, letter case, backslashes, Unicode's forms and lost leading zeros.
    """

    def __init__(self, images: ImageList, folder: Location | None = None) -> None:
        self._images = images
        self._folder_name = _plain(folder.name) if folder else None
        self._by_path, self._by_stem = _Index(images.paths, str), _Index(images.paths, stem)
        self._by_file = _Index(images.paths, _file_stem)
        self._by_number = _Index(images.paths, lambda path: _number(_file_stem(path)))
        self._by_folder, self._by_member = (
            _Index(images.paths, _folder_and_stem),
            _Index(images.paths, _member),
        )

    def find_all(self, spellings: Sequence[str], where: object) -> np.ndarray:
        """Each image's position, or -1."""
        positions = np.fromiter(map(self.find, spellings), np.int32, len(spellings))
        if (unclear := positions == _SEVERAL).any():
            name = spellings[unclear.argmax()]
            raise InputError(f"{where}: {name!r} could be several images; give its folder and its extension")
        shared = np.flatnonzero(np.bincount(positions + 1, minlength=1)[positions + 1] > 1)
        rivals: dict[int, list[int]] = {}
        for row in shared[positions[shared] >= 0]:
            rivals.setdefault(positions[row], []).append(row)
        for position, rows in rivals.items():
            own = self._own_spellings(position, [spellings[row] for row in rows], where)
            positions[[row for row in rows if spellings[row] not in own]] = -1
        return positions

    def find(self, spelling: str) -> int:
        """One image's position; negative if there is none, or several."""
        if (position := self._named(spelling)) >= 0:
            return position
        if (position := self._named(stem(spelling))) >= 0 and self._images.paths[position] == spelling:
            return position
        if (position := self._only_with_its_name(spelling)) >= 0:
            return position
        plain = _plain(spelling)
        forms = dict.fromkeys([plain, _plain(unquote(plain)), _UPLOAD_PREFIX.sub("", plain)])
        return next((at for path in forms if (at := self._find_loosely(path)) != -1), -1)

    def _named(self, name: str) -> int:
        position = bisect_left(self._images.names, name)
        return position if name in self._images.names[position : position + 1] else -1

    @cached_property
    def _by_bare_name(self) -> dict[str, int]:
        found: dict[str, int] = {}
        for position, name in enumerate(map(_bare_name, self._images.names)):
            found[name] = _SEVERAL if name in found else position
        return found

    def _only_with_its_name(self, spelling: str) -> int:
        """A short cut for the usual case: one file has that name, and one path has more leading folders."""
        usual = _USUAL_PATH.fullmatch(spelling)
        if not usual or (position := self._by_bare_name.get(usual[1].lower(), -1)) < 0:
            return -1
        given, name = f"/{spelling[: usual.end(1)]}", f"/{self._images.names[position]}"
        return position if name.endswith(given) or given.endswith(name) else -1

    def _find_loosely(self, path: str) -> int:
        parts = path.split("/")
        for tail in ("/".join(parts[start:]) for start in range(len(parts))):
            if (position := self._by_path.find(tail)) != -1:
                return position
            if (position := self._by_stem.find(stem(tail))) != -1:
                return position
        if self._by_file.find(_file_stem(path)) != -1 and (rows := self._further_down(path)):
            exact = [row for row in rows if _plain(self._images.paths[row]).endswith(f"/{parts[-1]}")]
            return (exact or rows)[0] if len(exact or rows) == 1 else _SEVERAL
        for table, key in ((self._by_file, _file_stem(path)), (self._by_number, _number(_file_stem(path)))):
            if (position := table.find(key)) != -1:
                # With a folder on both sides, and no common tail, val/1 is not train/1.
                nested = position < 0 or "/" in self._images.names[position]
                return position if len(parts) == 1 or not nested or self._ends_with(position, path) else -1
        return -1

    def _further_down(self, path: str) -> list[int]:
        """The images that this would name from one of their own folders, or from their archive."""
        parts = [part for part in path.split("/") if part not in {"", ".."}]
        if len(parts) > 1:
            alike = self._by_folder.rows(_folder_and_stem(path))
            if rows := [row for row in alike if self._ends_with(row, "/".join(parts))]:
                return rows
        tails = () if ARCHIVE_END.search(path) else (stem("/".join(parts[n:])) for n in range(len(parts)))
        return next(filter(None, (list(self._by_member.rows(tail)) for tail in tails)), [])

    def _ends_with(self, position: int, path: str) -> bool:
        return position >= 0 and stem(_plain(self._images.paths[position])).endswith("/" + stem(path))

    def _own_spellings(self, position: int, spellings: list[str], where: object) -> list[str]:
        """Of train/1 and val/1, which both end in this image's name, those that mean it."""
        folders = [posixpath.dirname(_plain(spelling)) for spelling in spellings]
        if len(set(folders)) == 1:
            return spellings
        below = posixpath.dirname(_plain(self._images.paths[position]))
        tail = f"/{self._folder_name}/{below}".rstrip("/")
        own = [s for s, f in zip(spellings, folders, strict=True) if f == below or f"/{f}".endswith(tail)]
        if not own:
            raise InputError(
                f"{where}: {format_names(spellings)} could all be {self._images.names[position]!r}"
            )
        return own


class _Index:
    """Images by a key of their paths. Only the keys' hashes are held, and only once one is looked for."""

    def __init__(self, paths: Sequence[str], key: Callable[[str], str]) -> None:
        self._paths, self._key = paths, key

    @cached_property
    def _sorted(self) -> tuple[memoryview, memoryview]:
        hashes = np.fromiter((hash(self._key(_plain(path))) for path in self._paths), np.int64)
        order = np.argsort(hashes).astype(np.int32)
        return hashes[order].data, order.data

    def rows(self, key: str) -> Iterator[int]:
        hashes, order = self._sorted
        rows = order[bisect_left(hashes, hash(key)) : bisect_right(hashes, hash(key))]
        return (row for row in rows if self._key(_plain(self._paths[row])) == key)

    def find(self, key: str) -> int:
        found = self.rows(key)
        position = next(found, -1)
        return position if next(found, None) is None else _SEVERAL


def partition_of(spellings: Iterable[str], partitions: int) -> np.ndarray:
    """A number for each path or spelling, which all spellings of one image share with its file."""
    if partitions == 1:
        return np.zeros(sum(1 for _ in spellings), np.int32)
    names = (name.removesuffix(".0").lstrip("0") for name in map(_bare_name, spellings))  # as in `_number`
    keys = [zlib.crc32(name.encode("utf-8", "replace")) for name in names]
    # The high bits, since a CRC's low ones follow the patterns of numbered names.
    return ((np.array(keys, np.uint64) * _MIXER >> 32) % partitions).astype(np.int32)


def _bare_name(path: str) -> str:
    """The file's name, less all that a lookup forgives."""
    if usual := _USUAL_PATH.fullmatch(path):
        return usual[1].lower()
    while path != (path := stem(_UPLOAD_PREFIX.sub("", _plain(unquote(_plain(path))).rpartition("/")[2]))):
        pass
    return path


def _plain(path: str) -> str:
    if "?d=" in path:  # Label Studio's /data/local-files/?d=a.jpg
        path = unquote(path.partition("?d=")[2])
    elif "://" in path:
        path = path.partition("?")[0]
    return normalize_name(path.strip()).replace("\\", "/").removeprefix("./").lower()


def _file_stem(path: str) -> str:
    return stem(path.rpartition("/")[2])


def _folder_and_stem(path: str) -> str:
    return stem("/".join(path.split("/")[-2:]))


def _member(path: str) -> str:
    """The path within its archive, if it leads through one."""
    return stem(ARCHIVE_END.split(path, 1)[-1].removeprefix("/"))


def _number(name: str) -> str:
    whole = _WHOLE_NUMBER.fullmatch(name)
    return whole[1] if whole else name


def read_list(file: Location) -> list[str]:
    """One image a line. Blank lines, `# comments`, quotes and the devkit's column of flags are dropped."""
    lines = [line.strip().strip('"') for line in file.read_text(MAX_WHOLE_FILE_BYTES).splitlines()]
    lines = [line for line in lines if line and not line.startswith("# ")]
    flagged = [re.fullmatch(r"(\S+)\s+(?:-?1|0)", line) for line in lines]
    if all(flagged):
        lines = [match[1] for match in flagged if match]
    if not lines:
        raise InputError(f"{file}: lists no image")
    return list(dict.fromkeys(lines))
