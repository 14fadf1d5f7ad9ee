"""Tar and zip archives of images: where each member lies, and reading many members in few requests."""

import posixpath
import re
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from threading import Lock
from typing import Any, NamedTuple

from ctxdask.core.errors import InputError
from ctxdask.core.storage_errors import UnreadableError
from ctxdask.formats.compressed import MAX_EXPANSION
from ctxdask.formats.images import MAX_FILE_BYTES, SUFFIXES
from ctxdask.fs import Location, is_wanted

COMPRESSED_TAR = (".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz", ".tar.zst", ".tar.lz4")
ARCHIVES = (".tar", ".zip", *COMPRESSED_TAR)
READ_BYTES = 2**24

_GAP_BYTES = 2**19  # between two members; reading across less is quicker than another request
_DISK_GAP_BYTES = 2**16
_ANY_EXPANSION_BYTES = 2**26  # a blank frame in an uncompressed format shrinks a thousand times
_MAX_TAR_HEADER_BYTES = 2**20
_BLOCK = tarfile.BLOCKSIZE
_COMPRESSED_STARTS = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
_ZIP_HEADER = struct.Struct("<4s2xHH16xHH")  # signature, flags, method, lengths of the name and the extras
_STAMP = re.compile(r"[0-9a-f]*@(\d+),(\d+),(\d+),(\d+)")
_ONE_SCAN_AT_A_TIME = Lock()


class Member(NamedTuple):
    """Where a file lies in its archive."""

    start: int  # of its header
    length: int  # with the header
    size: int  # unpacked
    checksum: int  # CRC-32 of a zip's content or a tar's header, which shows that it still lies there

    @classmethod
    def of(cls, stamp: str) -> "Member | None":
        found = _STAMP.fullmatch(stamp)
        return cls(*map(int, found.groups())) if found else None

    def stamp(self, version: str) -> str:
        """The place travels in the stamp, so that a reader need not scan the archive."""
        return f"{version}@{self.start},{self.length},{self.size},{self.checksum}"


def _is_zip(archive: Location) -> bool:
    return archive.name.lower().endswith(".zip")


def version_of(archive: Location) -> str:
    """What a member's stamp needs of the archive's. A tar has no checksum of the content."""
    return "" if _is_zip(archive) else f"{zlib.crc32(repr(archive.size_and_stamp()).encode()):x}"


def scan(archive: Location) -> dict[str, Member]:
    """The archive's images by their paths in it. Of two with one path, the later counts."""
    if archive.name.lower().endswith(COMPRESSED_TAR):
        raise _compressed(archive)
    kind, members = ("zip", _zip_members) if _is_zip(archive) else ("tar", _tar_members)
    with archive.open(read_ahead=0 if kind == "zip" else READ_BYTES) as file:
        try:
            return {name: member for name, member in members(file) if is_wanted(name, SUFFIXES)}
        except (tarfile.TarError, zipfile.BadZipFile, NotImplementedError, RecursionError) as error:
            file.seek(0)
            if kind == "tar" and file.read(8).startswith(_COMPRESSED_STARTS):
                raise _compressed(archive) from None
            raise InputError(f"{archive}: is truncated, damaged or not a {kind} file: {error}") from None


def _compressed(archive: Location) -> InputError:
    return InputError(
        f"{archive}: a compressed tar can be read only from its start, so tasks cannot share it. "
        "Decompress it to a plain .tar; JPEG and PNG files take no more room that way"
    )


def _plain(name: str) -> str:
    return posixpath.normpath(name.replace("\\", "/")).lstrip("/")


def _zip_members(file: Any) -> Iterator[tuple[str, Member]]:
    with zipfile.ZipFile(file) as archive:
        entries = sorted(archive.infolist(), key=lambda entry: entry.header_offset)
        # Only a member's own header says how long it is, so each is read up to the next.
        spans = pairwise([*(entry.header_offset for entry in entries), archive.start_dir])
    for entry, (start, end) in zip(entries, spans, strict=True):
        if not entry.is_dir():
            yield _plain(entry.filename), Member(start, end - start, entry.file_size, entry.CRC)


class _TarHeaders:
    """A file for `tarfile`, which would read a name of any stated length."""

    def __init__(self, file: Any) -> None:
        self._read, self.seek, self.tell = file.read, file.seek, file.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _MAX_TAR_HEADER_BYTES:
            raise tarfile.ReadError(f"a header is over the limit of {_MAX_TAR_HEADER_BYTES:,} bytes")
        return self._read(size)


def _tar_entries(file: Any) -> Iterator[tarfile.TarInfo]:
    """Also those of tars that were joined end to end."""
    while True:
        archive: Any = tarfile.TarFile(fileobj=_TarHeaders(file), encoding="utf-8")  # type: ignore[arg-type]
        while entry := archive.next():
            yield entry
            archive.members.clear()
        file.seek(archive.offset)
        if file.read(_BLOCK) != bytes(_BLOCK):  # tarfile takes a damaged header for the end
            raise tarfile.ReadError(f"neither a header nor the end mark is at byte {archive.offset:,}")
        while (block := file.read(_BLOCK)) and not block.strip(b"\0"):
            pass
        if not block:
            return
        file.seek(file.tell() - len(block))


def _tar_members(file: Any) -> Iterator[tuple[str, Member]]:
    members, links = {}, {}
    for entry in _tar_entries(file):
        name = _plain(entry.name)
        if entry.islnk() or entry.issym():
            folder = posixpath.dirname(name) if entry.issym() else ""
            links[name] = _plain(posixpath.join(folder, entry.linkname))
        elif entry.isreg() and name.lower().endswith(SUFFIXES):
            file.seek(start := entry.offset_data - _BLOCK)
            length = _BLOCK if entry.issparse() else _BLOCK + entry.size  # a sparse one fails when it is read
            members[name] = Member(start, length, entry.size, zlib.crc32(file.read(_BLOCK)))
    yield from members.items()
    yield from ((name, members[target]) for name, target in links.items() if target in members)


@lru_cache(maxsize=4)
def _scanned(archive: Location, _version: tuple[int, str]) -> dict[str, Member]:
    return scan(archive)


def find_members(archive: Location, names: Sequence[str]) -> list[Member | OSError]:
    """Where these lie now. The last few archives are scanned only once."""
    try:
        version = archive.size_and_stamp()
        with _ONE_SCAN_AT_A_TIME:
            members = _scanned(archive, version)
    except InputError as error:
        return [UnreadableError(str(error))] * len(names)
    except OSError as error:
        return [error] * len(names)
    return [members.get(name) or FileNotFoundError(f"{archive} holds no {name!r}") for name in names]


def read_members(archive: Location, names: Sequence[str], stamps: Sequence[str]) -> Iterator[bytes | OSError]:
    """Each member's bytes or error. The archive is scanned only for those not where their stamps say."""
    places = [Member.of(stamp) for stamp in stamps]
    if None in places:
        yield from _read_places(archive, find_members(archive, names))
        return
    for row, content in enumerate(_read_places(archive, list(filter(None, places)))):
        if isinstance(content, _MismatchError):
            rest = find_members(archive, names[row:])
            if rest[0] != places[row]:  # the archive has been written anew
                yield from _read_places(archive, rest)
                return
        yield content


class _MismatchError(UnreadableError):
    def __init__(self, *_: Any) -> None:
        super().__init__("it is truncated or damaged in its archive")


def _read_places(archive: Location, places: Sequence[Member | OSError]) -> Iterator[bytes | OSError]:
    unpack = _from_zip if _is_zip(archive) else _from_tar
    gap = _DISK_GAP_BYTES if archive.is_local else _GAP_BYTES
    start, end, piece = 0, 0, b""
    for row, place in enumerate(places):
        if isinstance(place, OSError):
            yield place
        elif (size := max(place.size, place.length)) > MAX_FILE_BYTES:
            yield UnreadableError(f"its {size:,} bytes are over the limit of {MAX_FILE_BYTES:,}")
        elif place.size > max(MAX_EXPANSION * place.length, _ANY_EXPANSION_BYTES):
            yield UnreadableError(f"it unpacks to more than the limit of {MAX_EXPANSION} times its size")
        else:
            if not start <= place.start <= end - place.length:
                start, end = place.start, _end_of_run(place, places[row + 1 :], gap)
                try:
                    piece = archive.read_range(start, end)
                except OSError as error:
                    yield from [error] * (len(places) - row)
                    return
            yield unpack(piece[place.start - start : place.start - start + place.length], place)


def _end_of_run(first: Member, following: Sequence[Member | OSError], gap: int) -> int:
    """How far one read goes on, through members that follow closely."""
    end = first.start + first.length
    for place in (place for place in following if isinstance(place, Member)):
        if not first.start <= place.start <= min(end + gap, first.start + READ_BYTES - place.length):
            break
        end = max(end, place.start + place.length)
    return end


def _from_tar(span: bytes, member: Member) -> bytes | OSError:
    sound = len(span) == _BLOCK + member.size and zlib.crc32(span[:_BLOCK]) == member.checksum
    return span[_BLOCK:] if sound else _MismatchError()


def _from_zip(span: bytes, member: Member) -> bytes | OSError:
    """`zipfile` would read the whole directory first, and then make several requests for each member."""
    if len(span) < _ZIP_HEADER.size or not span.startswith(b"PK\3\4"):
        return _MismatchError()
    _, flags, method, name_length, extra_length = _ZIP_HEADER.unpack_from(span)
    if flags & 1:
        return UnreadableError("it is encrypted in its archive")
    if method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return UnreadableError("it is compressed with another method than Deflate; zip it again")
    content = span[_ZIP_HEADER.size + name_length + extra_length :]
    if method == zipfile.ZIP_DEFLATED:
        try:
            content = zlib.decompressobj(-zlib.MAX_WBITS).decompress(content, member.size + 1)
        except zlib.error:
            return _MismatchError()
    content = content[: member.size]
    return content if zlib.crc32(content) == member.checksum else _MismatchError()
