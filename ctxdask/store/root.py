"""A store's root. Its consolidated metadata is the commit: it lists only finished groups."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ctxdask.core.errors import StoreError
from ctxdask.fs import Location
from ctxdask.store import arrays
from ctxdask.store.group import Block, BlockManifest, CorruptionError, Group, fingerprint

FORMAT_VERSION = 2
_NOT_NOTES = "fingerprint", "identity", "content", "blocks_done", "generation"  # of a model's attributes


def _group_node(attributes: Mapping[str, Any], members: Mapping[str, Any] | None = None) -> dict[str, Any]:
    node = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    if members is not None:
        node["consolidated_metadata"] = {"kind": "inline", "must_understand": False, "metadata": members}
    return node


def _content(manifests: Mapping[Block, BlockManifest]) -> str:
    return fingerprint(
        sorted((block, manifest.key, manifest.objects) for block, manifest in manifests.items())
    )


class _Root(NamedTuple):
    nodes: dict[str, Any]  # the committed groups and arrays, by path
    stale: dict[str, dict[str, Any]]  # the attributes of groups that the latest job did not make

    @property
    def committed(self) -> dict[str, dict[str, Any]]:
        return {path: node["attributes"] for path, node in self.nodes.items() if "/" not in path}

    def without(self, names: Iterable[str]) -> "_Root":
        gone = set(names)
        return _Root(
            {path: node for path, node in self.nodes.items() if path.partition("/")[0] not in gone},
            {name: attributes for name, attributes in self.stale.items() if name not in gone},
        )


@dataclass(frozen=True)
class Store:
    """Tasks write blocks; only the job's client changes what the root lists."""

    folder: Location
    capacity: int = field(default=arrays.CAPACITY, compare=False)  # all its blocks share one

    def group(self, name: str, generation: int = 0) -> Group:
        return Group(self.folder, name, generation, self.capacity)

    def _root(self) -> _Root | None:
        """None if there is no valid root of ours."""
        root = self.folder.read_json("zarr.json")
        try:
            version, nodes = root["attributes"]["ctxdask_format"], root["consolidated_metadata"]["metadata"]
        except (KeyError, TypeError):
            return None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise StoreError(
                f"{self.folder} has store format {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade ctxdask to open it."
            )
        valid = root["attributes"].get("checksum") == fingerprint(nodes)
        return _Root(nodes, root["attributes"].get("stale", {})) if valid else None

    def _required_root(self) -> _Root:
        root = self._root()
        if root is None:
            state = "is damaged or is not a ctxdask store" if self.folder.exists() else "does not exist"
            raise StoreError(f"{self.folder} {state}.")
        return root

    def _write_root(self, root: _Root) -> None:
        attributes = {"ctxdask_format": FORMAT_VERSION, "checksum": fingerprint(root.nodes)}
        stale = {"stale": root.stale} if root.stale else {}
        node = _group_node(attributes | stale, dict(sorted(root.nodes.items())))
        self.folder.write({"zarr.json": json.dumps(node, allow_nan=False).encode()})

    def create(self) -> None:
        """Make an empty store, unless a valid one is here. Finished blocks outlive a damaged root."""
        if self._root() is None:
            self._write_root(_Root({}, {}))

    def committed(self, stale: bool = False) -> dict[str, dict[str, Any]]:
        """Each finished group's attributes; with `stale`, also of those that the latest job did not make."""
        root = self._required_root()
        return root.committed | root.stale if stale else root.committed

    def attributes(self, name: str) -> dict[str, Any]:
        """Those of a finished or stale group; empty for any other, or if there is no store."""
        root = self._root() or _Root({}, {})
        return (root.stale | root.committed).get(name, {})

    def finished(self, name: str, stale: bool = False) -> tuple[Group, BlockManifest]:
        """A committed group that was written whole, and its manifest."""
        root = self._required_root()
        if name in root.stale and not stale:
            raise stale_error(f"{name!r} in {self.folder}")
        if (attributes := (root.stale | root.committed).get(name)) is None:
            raise StoreError(f"{self.folder} holds no finished {name!r}. Run a job that makes it.")
        group = self.group(name, attributes.get("generation", 0))
        return group, self.manifest_of(group)

    def manifest_of(self, group: Group) -> BlockManifest:
        """A whole group's manifest. That of a model copied without its hidden files is made again."""
        if manifest := group.manifest():
            return manifest
        root = self._required_root()
        attributes = dict(root.committed.get(group.name, {}))
        if "identity" in attributes and not self.folder.exists(".marks"):
            nodes = {
                path.partition("/")[2]: node
                for path, node in root.nodes.items()
                if path.startswith(f"{group.name}/")
            }
            variables = {name: arrays.declaration(name, node) for name, node in nodes.items()}
            notes = {key: value for key, value in attributes.items() if key not in _NOT_NOTES}
            objects = group.checksums([name for name, node in nodes.items() if not node["shape"]])
            manifest = BlockManifest(attributes["fingerprint"], variables, objects, notes)
            if _content({None: manifest}) != attributes["content"]:
                raise CorruptionError(group, None, "its arrays are not those that were committed")
            return manifest
        return group.required_manifest()

    def damage(self, verify: bool = False, stale: bool = False) -> list[CorruptionError]:
        """What is wrong with the committed groups. With `verify`, every byte is checked."""
        found = []
        for name, attributes in self.committed(stale).items():
            group = self.group(name, attributes.get("generation", 0))
            valid, damage = group.scan(verify)
            found += damage
            if len(valid) + len(damage) < attributes["blocks_done"]:
                found.append(CorruptionError(group, None, "a manifest is missing or unreadable"))
            elif not damage and _content(valid) != attributes["content"]:
                found.append(CorruptionError(group, None, "a block was replaced after it was listed"))
        return found

    def retract(self, name: str) -> None:
        """Hide a group from every reader, before it is rewritten."""
        root = self._root()
        if root and (rest := root.without([name])) != root:
            self._write_root(rest)
            self.folder.delete(f"{path}/zarr.json" for path in {name, *root.nodes} - rest.nodes.keys())

    def retire(self, current: Iterable[str]) -> None:
        """Keep every group but the `current` ones as stale: on disk, and unlisted."""
        root, kept = self._required_root(), set(current)
        if stale := {name: attributes for name, attributes in root.committed.items() if name not in kept}:
            self._write_root(_Root(root.without(stale).nodes, root.stale | stale))

    def commit(
        self,
        name: str,
        manifests: Mapping[Block, BlockManifest],
        attributes: Mapping[str, Any],
        generation: int = 0,
    ) -> None:
        """Commit a group whose blocks are all done. Blocks shorter than the longest read as padded."""
        blocks = max((block + 1 for block in manifests if block is not None), default=None)
        attributes = {**attributes, "content": _content(manifests), "blocks_done": len(manifests)}
        attributes |= {"generation": generation} if generation else {}
        root = self._required_root()
        if root.committed.get(name) == attributes:
            return
        group = self.group(name, generation)
        group.sweep(manifests.values())
        members = {name: _group_node(attributes)}
        for block, manifest in list(manifests.items())[:1]:
            for variable in manifest.variables:
                shapes = [other.shape(variable) for other in manifests.values()]
                layout = manifest.layout(variable, block, tuple(map(max, zip(*shapes, strict=True))))
                members[f"{name}/{variable}"] = arrays.metadata(layout, blocks, generation)
        self.folder.write({f"{path}/zarr.json": json.dumps(node).encode() for path, node in members.items()})
        rest = root.without([name])
        self._write_root(_Root({**rest.nodes, **members, name: _group_node(attributes, {})}, rest.stale))
        self.folder.delete(
            f"{path}/zarr.json" for path in root.nodes.keys() - rest.nodes.keys() - members.keys()
        )


def stale_error(what: str) -> StoreError:
    return StoreError(
        f"{what} is stale: the latest job did not make it, so it may be of other images or labels. "
        "Run a job that makes it, or ask for it with --stale, or stale=True in Python."
    )
