"""A store's root. Its consolidated metadata is the commit: it lists only finished groups."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ctxdask.core.errors import StoreError
from ctxdask.fs import Location
from ctxdask.store import arrays
from ctxdask.store.group import Block, DamageError, Group, Mark, fingerprint

FORMAT_VERSION = 1


def _group_node(attributes: Mapping[str, Any], members: Mapping[str, Any] | None = None) -> dict[str, Any]:
    node = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    if members is not None:
        node["consolidated_metadata"] = {"kind": "inline", "must_understand": False, "metadata": members}
    return node


def _content(marks: Mapping[Block, Mark]) -> str:
    return fingerprint(sorted((block, mark.key, mark.objects) for block, mark in marks.items()))


@dataclass(frozen=True)
class Store:
    """Tasks write blocks; only the job's client changes what the root lists."""

    folder: Location

    def group(self, name: str) -> Group:
        return Group(self.folder, name)

    def _nodes(self) -> dict[str, Any] | None:
        """The listed groups and arrays by path, or None if there is no sound root of ours."""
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
        return nodes if root["attributes"].get("checksum") == fingerprint(nodes) else None

    def _commit(self, nodes: Mapping[str, Any]) -> None:
        attributes = {"ctxdask_format": FORMAT_VERSION, "checksum": fingerprint(nodes)}
        root = _group_node(attributes, dict(sorted(nodes.items())))
        self.folder.write({"zarr.json": json.dumps(root, allow_nan=False).encode()})

    def create(self) -> None:
        """Make an empty store, unless a sound one is here. Finished blocks outlive a damaged root."""
        if self._nodes() is None:
            self._commit({})

    def listed(self) -> dict[str, dict[str, Any]]:
        """Each finished group's attributes."""
        nodes = self._nodes()
        if nodes is None:
            state = "is damaged or is not a ctxdask store" if self.folder.exists() else "does not exist"
            raise StoreError(f"{self.folder} {state}.")
        return {path: node["attributes"] for path, node in nodes.items() if "/" not in path}

    def finished_mark(self, name: str) -> Mark:
        """The mark of a listed group that was written whole."""
        if name not in self.listed():
            raise StoreError(f"{self.folder} holds no finished {name!r}. Run a job that makes it.")
        return self.group(name).required_mark()

    def damage(self, verify: bool = False) -> list[DamageError]:
        """What is wrong with the listed groups. With `verify`, every byte is checked."""
        found = []
        for name, attributes in self.listed().items():
            sound, damage = self.group(name).survey(verify)
            found += damage
            if len(sound) + len(damage) < attributes["blocks_done"]:
                found.append(DamageError(self.group(name), None, "a done mark is missing or unreadable"))
            elif not damage and _content(sound) != attributes["content"]:
                found.append(DamageError(self.group(name), None, "a block was replaced after it was listed"))
        return found

    def unlist(self, name: str) -> None:
        """Hide a group from every reader, before it is rewritten."""
        nodes = self._nodes() or {}
        hidden = [path for path in nodes if path.partition("/")[0] == name]
        if hidden:
            self._commit({path: node for path, node in nodes.items() if path not in hidden})
            self.folder.delete(f"{path}/zarr.json" for path in hidden)

    def publish(self, name: str, marks: Mapping[Block, Mark], attributes: Mapping[str, Any]) -> None:
        """List a group whose blocks are all done. Blocks shorter than the longest read as padded."""
        blocks = max((block + 1 for block in marks if block is not None), default=None)
        attributes = {**attributes, "content": _content(marks), "blocks_done": len(marks)}
        if self.listed().get(name) == attributes:
            return
        self.unlist(name)
        self.group(name).sweep(marks.values())
        members = {name: _group_node(attributes)}
        for mark in list(marks.values())[:1]:
            for variable in mark.variables:
                shape = tuple(
                    map(max, zip(*(other.shape(variable) for other in marks.values()), strict=True))
                )
                members[f"{name}/{variable}"] = arrays.metadata(mark.variable(variable), shape, blocks)
        self.folder.write({f"{path}/zarr.json": json.dumps(node).encode() for path, node in members.items()})
        self._commit({**(self._nodes() or {}), **members, name: _group_node(attributes, {})})
