"""One stage's group: its blocks' objects, and the manifests that record them."""

import hashlib
import json
import re
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from ctxdask.core.errors import StoreError
from ctxdask.fs import FileInfo, Location, parse_json
from ctxdask.store import arrays
from ctxdask.store.arrays import TABLE_CHUNK_ROWS
from ctxdask.store.lease import check_fence
from ctxdask.store.schema import Variable

Block = int | None  # None in a group that is written whole: a model or a flat table
Columns = Iterable[tuple[Variable, Any]]

_CHUNKS = re.compile(r"\w+/c[.\d]*|.*\.partial"), re.compile(r"\w+/\d[.\d]*|.*\.partial")  # by generation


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
        return BlockManifest.from_bytes(self._manifests.read([self._manifest_name(block)])[0])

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
        for variable, given in columns:
            values = np.asarray(given, np.dtypes.StringDType() if variable.dtype == "str" else variable.dtype)
            for piece in arrays.encode(variable, values, block):
                objects = {f"{variable.name}/{name}": data for name, data in piece.items()}
                manifest.objects.update(self.put(objects))
            manifest.variables[variable.name] = {**asdict(variable), "shape": values.shape}
            del given, values
        return self.record(block, manifest)

    def put(self, objects: Mapping[str, bytes]) -> dict[str, list[int]]:
        """Store objects by path within the group, and return their entries for a manifest."""
        self.folder.write({self._object(path): data for path, data in objects.items()})
        return {path: [len(data), zlib.crc32(data)] for path, data in objects.items()}

    def record(self, block: Block, manifest: BlockManifest) -> BlockManifest:
        """Store the manifest of a block whose objects are all written."""
        content = manifest.to_bytes()
        self._manifests.write({self._manifest_name(block): content})
        return BlockManifest.from_bytes(content) or manifest  # as a later run will read it

    def invalidate(self, block: Block) -> None:
        """Remove a block's manifest, so that the block is made again."""
        check_fence()
        self._manifests.delete([self._manifest_name(block)])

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
        paths = [path for path in manifest.objects if path.partition("/")[0] in wanted]
        return _decode(manifest, block, wanted, self.fetch(block, manifest, paths))

    def read_chunk(self, manifest: BlockManifest, chunk: int, names: Sequence[str]) -> dict[str, np.ndarray]:
        """One chunk of rows of a flat table."""
        paths = [f"{name}/c.{chunk}" + ".0" * (len(manifest.shape(name)) - 1) for name in names]
        contents = self.fetch(None, manifest, [path for path in paths if path in manifest.objects])
        return _decode(
            manifest, None, names, contents, slice(chunk * TABLE_CHUNK_ROWS, (chunk + 1) * TABLE_CHUNK_ROWS)
        )

    def fetch(self, block: Block, manifest: BlockManifest, paths: Sequence[str]) -> dict[str, bytes]:
        """Whole objects, checked against the manifest."""
        contents = {}
        for path, content in zip(paths, self.folder.read(list(map(self._object, paths))), strict=True):
            if content is None:
                raise CorruptionError(self, block, f"{path} is missing")
            if [len(content), zlib.crc32(content)] != manifest.objects[path]:
                raise CorruptionError(self, block, f"{path} fails its checksum")
            contents[path] = content
        return contents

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


def _decode(
    manifest: BlockManifest,
    block: Block,
    names: Sequence[str],
    contents: Mapping[str, bytes],
    rows: slice | None = None,
) -> dict[str, np.ndarray]:
    by_variable: dict[str, dict[str, bytes]] = {name: {} for name in names}
    for path, content in contents.items():
        name, _, key = path.partition("/")
        by_variable[name][key] = content
    return {
        name: arrays.decode(manifest.variable(name), manifest.shape(name), block, objects, rows)
        for name, objects in by_variable.items()
    }


def _block_of(manifest_name: str) -> Block:
    stem = manifest_name.removesuffix(".json")
    return int(stem) if stem.isdecimal() else None
