"""One stage's group: its blocks' objects, and the manifests that record them."""

import contextlib
import hashlib
import json
import math
import re
import time
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ctxdask.core.errors import StoreError
from ctxdask.fs import FileInfo, Location, parse_json
from ctxdask.store import arrays
from ctxdask.store.arrays import CAPACITY, FORMAT_1_CAPACITY, TABLE_CHUNK_ROWS, Layout
from ctxdask.store.lease import check_fence
from ctxdask.store.rows import Span, assemble, chunks_of
from ctxdask.store.schema import Variable

Block = int | None  # None in a group that is written whole: a model or a flat table
Columns = Iterable[tuple[Variable, Any]]

_CHUNKS = re.compile(r"\w+/c[.\d]*|.*\.partial"), re.compile(r"\w+/\d[.\d]*|.*\.partial")  # by generation
_SMALL_OBJECT_BYTES = 1 << 20
_memory: ContextVar[dict[Any, Any]] = ContextVar("memory")
_FENCE_CHECKED = "fence"  # in that memory
_FENCE_SECONDS = 0.25  # less than a later job takes to reach its first block


@contextlib.contextmanager
def in_memory() -> Iterator[None]:
    """Keep the objects that are read and written, so that one block's stages ask the storage once."""
    token = _memory.set({})
    try:
        yield
    finally:
        _memory.reset(token)


class CorruptionError(StoreError):
    """Stored bytes are missing, or differ from their manifest."""

    def __init__(self, group: "Group", block: Block, detail: str) -> None:
        super().__init__(group, block, detail)
        self.group, self.block, self.detail = group, block, detail

    def __str__(self) -> str:
        where = f"{self.group.store}/{self.group.name}"
        return f"{where} is damaged: {self.detail}. Run the job again with --verify to repair it."


def fingerprint(*parts: Any) -> str:
    """A digest of JSON values and arrays."""

    def digest_array(array: np.ndarray) -> str:
        return hashlib.sha256(np.ascontiguousarray(array).tobytes()).hexdigest()

    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=digest_array).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class BlockManifest:
    """Written after a block's data: what it was made from, and what it consists of."""

    key: str
    variables: dict[str, dict[str, Any]]  # each declaration, with this block's shape
    objects: dict[str, list[int]]  # size and CRC-32 by path within the group
    notes: dict[str, Any] = field(default_factory=dict)

    def variable(self, name: str) -> Variable:
        declared = self.variables[name]
        return Variable(name, tuple(declared["dims"]), declared["dtype"], declared["meaning"])

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self.variables[name]["shape"])

    @property
    def is_of_format_1(self) -> bool:
        """For a block's manifest."""
        return not any("capacity" in variable for variable in self.variables.values())

    @property
    def capacity(self) -> int:
        return next(iter(self.variables.values()), {}).get("capacity", FORMAT_1_CAPACITY)

    def layout(self, name: str, block: Block, shape: tuple[int, ...] | None = None) -> Layout:
        capacity = None if block is None else self.capacity
        return Layout.of(self.variable(name), shape or self.shape(name), capacity)

    def to_bytes(self) -> bytes:
        content = vars(self)
        return json.dumps({**content, "checksum": fingerprint(content)}, allow_nan=False).encode()

    @classmethod
    def from_bytes(cls, content: bytes | None) -> "BlockManifest | None":
        parsed = parse_json(content)
        if not isinstance(parsed, dict) or parsed.pop("checksum", None) != fingerprint(parsed):
            return None
        return cls(**parsed)


@dataclass(frozen=True)
class Group:
    """A group that is written whole alternates between two generations, whose objects have different names.

    Readers keep the one that the root lists while the other is written.
    """

    store: Location
    name: str
    generation: int = 0
    capacity: int = field(default=CAPACITY, compare=False)  # of the blocks that it writes

    @property
    def folder(self) -> Location:
        return self.store / self.name

    @property
    def _manifests(self) -> Location:
        return self.store / ".marks" / self.name

    def _manifest_name(self, block: Block) -> str:
        return f"{block}.json" if block is not None else ("all.json", "all.1.json")[self.generation]

    def _object(self, path: str) -> str:
        """A manifest names chunks as in c.0.0. Generation 1 stores them under Zarr's "v2" keys, as in 0.0."""
        variable, _, chunk = path.partition("/")
        return f"{variable}/{chunk[2:] or 0}" if self.generation else path

    def manifest(self, block: Block = None) -> BlockManifest | None:
        memory, name = _memory.get({}), self._manifest_name(block)
        if (self, name) not in memory:
            memory[self, name] = BlockManifest.from_bytes(self._manifests.read([name])[0])
        return memory[self, name]

    def required_manifest(self, block: Block = None) -> BlockManifest:
        manifest = self.manifest(block)
        if manifest is None:
            raise CorruptionError(
                self, block, f"the manifest {self._manifest_name(block)} is missing or unreadable"
            )
        return manifest

    def manifests(self) -> dict[Block, BlockManifest]:
        """Every readable manifest, unchecked against the data."""
        names = [name for name in self._manifests.entries() if name == self._manifest_name(_block_of(name))]
        manifests = zip(
            map(_block_of, names), map(BlockManifest.from_bytes, self._manifests.read(names)), strict=True
        )
        return {block: manifest for block, manifest in manifests if manifest}

    def write(
        self, block: Block, key: str, columns: Columns, notes: Mapping[str, Any] | None = None
    ) -> BlockManifest:
        """Store a block, then its manifest. `columns` may be a generator, to hold one in memory at a time."""
        self.invalidate(block)
        manifest = BlockManifest(key, {}, {}, dict(notes or {}))
        objects: dict[str, bytes] = {}  # small ones go to object storage side by side
        for variable, given in columns:
            values = np.asarray(given, arrays.dtype_of(variable))
            for piece in arrays.encode(variable, values, block, self.capacity):
                objects |= {f"{variable.name}/{name}": data for name, data in piece.items()}
                if sum(map(len, objects.values())) > _SMALL_OBJECT_BYTES:
                    manifest.objects.update(self.put(objects))
                    objects = {}
            layout = {} if block is None else {"capacity": self.capacity}
            manifest.variables[variable.name] = {**vars(variable), "shape": values.shape, **layout}
            del given, values
        manifest.objects.update(self.put(objects))
        return self.record(block, manifest)

    def put(self, objects: Mapping[str, bytes]) -> dict[str, list[int]]:
        """Store objects by path within the group, and return their entries for a manifest."""
        self.folder.write({self._object(path): data for path, data in objects.items()})
        _memory.get({}).update({(self, path): data for path, data in objects.items()})
        return {path: [len(data), zlib.crc32(data)] for path, data in objects.items()}

    def record(self, block: Block, manifest: BlockManifest) -> BlockManifest:
        """Store the manifest of a block whose objects are all written."""
        content, name = manifest.to_bytes(), self._manifest_name(block)
        self._manifests.write({name: content})
        _memory.get({})[self, name] = stored = BlockManifest.from_bytes(content) or manifest
        return stored  # as a later run will read it

    def invalidate(self, block: Block) -> None:
        """Remove a block's manifest, so that the block is made again."""
        memory, name = _memory.get({}), self._manifest_name(block)
        if time.monotonic() > memory.get(_FENCE_CHECKED, -math.inf) + _FENCE_SECONDS:
            check_fence()
            memory[_FENCE_CHECKED] = time.monotonic()
        if memory.get((self, name), True):
            self._manifests.delete([name])
        memory[self, name] = None

    def checksums(self, scalars: Collection[str]) -> dict[str, list[int]]:
        """The size and CRC-32 of each chunk of a whole group, as its manifest would list them."""
        stored = [path for path in self.folder.entries() if _CHUNKS[self.generation].fullmatch(path)]
        paths = [path.replace("/", "/c.") if self.generation else path for path in stored]
        paths = [f"{name}/c" if (name := path.partition("/")[0]) in scalars else path for path in paths]
        contents = zip(paths, self.folder.read(stored), strict=True)
        return {
            path: [len(content), zlib.crc32(content)] for path, content in contents if content is not None
        }

    def sweep(self, manifests: Iterable[BlockManifest]) -> None:
        """Delete the chunks that none of `manifests` holds, and what killed writers left."""
        held = {self._object(path) for manifest in manifests for path in manifest.objects}
        ours = _CHUNKS[self.generation].fullmatch
        self.folder.delete(path for path in self.folder.entries() if path not in held and ours(path))
        self._manifests.delete(name for name in self._manifests.entries() if name.endswith(".partial"))

    def read(
        self, block: Block = None, names: Sequence[str] | None = None, manifest: BlockManifest | None = None
    ) -> dict[str, np.ndarray]:
        """A block's variables, all or by name, checked against its manifest."""
        manifest = manifest or self.required_manifest(block)
        wanted = list(manifest.variables) if names is None else names
        contents = self.fetch(block, manifest, [p for p in manifest.objects if p.partition("/")[0] in wanted])

        def whole(name: str) -> np.ndarray:
            if shape := manifest.shape(name):
                return self.read_rows(block, manifest, name, [(0, shape[0])], contents)[0]
            return manifest.layout(name, block).decompress(contents[f"{name}/c"]).copy()

        return {name: whole(name) for name in wanted}

    def read_chunk(self, manifest: BlockManifest, chunk: int, names: Sequence[str]) -> dict[str, np.ndarray]:
        """One chunk of rows of a flat table."""
        paths = [f"{name}/{manifest.layout(name, None).key(None, chunk)}" for name in names]
        contents = self.fetch(None, manifest, [path for path in paths if path in manifest.objects])

        def span(name: str) -> Span:
            start, stop = (min(n * TABLE_CHUNK_ROWS, manifest.shape(name)[0]) for n in (chunk, chunk + 1))
            return start, stop

        return {name: self.read_rows(None, manifest, name, [span(name)], contents)[0] for name in names}

    def read_rows(
        self, block: Block, manifest: BlockManifest, name: str, spans: Sequence[Span],
        fetched: Mapping[str, bytes] | None = None,
    ) -> list[np.ndarray]:  # fmt: skip
        """The rows from each start up to each stop. Of a large object, only the chunks that hold them."""
        layout = manifest.layout(name, block)

        def read(number: int, chunks: Sequence[int]) -> Sequence[bytes | memoryview]:
            path = f"{name}/{layout.key(block, number)}"
            length, content = manifest.objects[path][0], (fetched or {}).get(path) or self._held(path)
            if content is None and length > _SMALL_OBJECT_BYTES and 2 * len(chunks) <= layout.per_shard:
                return chunks_of(partial(self.folder.read_ranges, path), length, layout.per_shard, chunks)
            whole = memoryview(content or self.fetch(block, manifest, [path])[path])
            return chunks_of(lambda ranges: [whole[a:b] for a, b in ranges], length, layout.per_shard, chunks)

        try:
            return assemble(layout, spans, read)
        except (FileNotFoundError, RuntimeError, ValueError):  # each chunk has zstd's checksum
            raise CorruptionError(self, block, f"{name} is missing or fails its checksum") from None

    def fetch(self, block: Block, manifest: BlockManifest, paths: Sequence[str]) -> dict[str, bytes]:
        """Whole objects, checked against the manifest."""
        contents = {path: content for path in paths if (content := self._held(path))}
        rest = [path for path in paths if path not in contents]
        for path, content in zip(rest, self.folder.read(list(map(self._object, rest))), strict=True):
            if content is None:
                raise CorruptionError(self, block, f"{path} is missing")
            if [len(content), zlib.crc32(content)] != manifest.objects[path]:
                raise CorruptionError(self, block, f"{path} fails its checksum")
            contents[path] = _memory.get({})[self, path] = content
        return contents

    def _held(self, path: str) -> Any:
        return _memory.get({}).get((self, path))

    def scan(self, verify: bool = False) -> tuple[dict[Block, BlockManifest], list[CorruptionError]]:
        """The intact blocks' manifests, and what is wrong with the others.

        Without `verify`, an object is read only if its size is wrong or it was touched after its manifest.
        """
        objects, manifest_files = self.folder.entries(), self._manifests.entries()
        valid, damage = {}, []
        for block, manifest in self.manifests().items():
            marked = manifest_files.get(
                self._manifest_name(block), FileInfo(0, 0)
            ).modified  # 0 if written just now
            try:
                for path, (size, _) in manifest.objects.items():
                    entry = objects.get(self._object(path))
                    if verify or entry is None or entry.size != size or entry.modified > marked:
                        self.fetch(block, manifest, [path])
                valid[block] = manifest
            except CorruptionError as error:
                damage.append(error)
        return valid, damage


def _block_of(manifest_name: str) -> Block:
    stem = manifest_name.removesuffix(".json")
    return int(stem) if stem.isdecimal() else None
