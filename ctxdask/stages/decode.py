"""The one pass over pixels: each image is decoded once, for every group that needs it."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.errors import ImageError, InputError
from ctxdask.formats.images import MAX_FILE_BYTES
from ctxdask.stages.block import ImageBlock
from ctxdask.stages.detector import Detections
from ctxdask.stages.imaging import Seen
from ctxdask.stages.inventory import Collection
from ctxdask.stages.recipe import Recipe
from ctxdask.stages.runner import BlockStage, Runner
from ctxdask.stages.sandbox import Sandbox, Work
from ctxdask.store import schema
from ctxdask.store.folder import Folder
from ctxdask.store.group import Mark
from ctxdask.store.tables import box_columns, layer_columns, stored_layer

_FILES_AT_ONCE = 16
_FEWEST_FAILURES_TO_STOP = 10
_BLOCKS_BEFORE_STOPPING = 4


class ImageFile(NamedTuple):
    name: str
    path: str
    size: int


def image_files(collection: Collection, places: Sequence[int]) -> list[ImageFile]:
    images = collection.part.split.images
    return [ImageFile(images.names[place], images.paths[place], int(images.sizes[place])) for place in places]


def _read(folder: Folder, files: Sequence[ImageFile]) -> Iterator[bytes | ImageError]:
    """A file's own fault fails its image. Any other error is the storage's, and fails the task."""
    own_faults = (FileNotFoundError, PermissionError) if folder.is_local else FileNotFoundError
    contents = iter(folder.try_read([file.path for file in files if file.size <= MAX_FILE_BYTES]))
    for file in files:
        if file.size > MAX_FILE_BYTES:
            yield ImageError(f"its {file.size:,} bytes are over the limit of {MAX_FILE_BYTES:,}")
        elif isinstance(content := next(contents), own_faults):
            yield ImageError(f"it cannot be read: {content}")
        elif isinstance(content, Exception):
            raise content
        else:
            yield content


def process_files(
    sandbox: Sandbox, work: Work, folder: Folder, files: Sequence[ImageFile]
) -> list[tuple[int, Any]]:
    """For each file, a hash of its bytes, and the work's result or an ImageError."""
    results: list[tuple[int, Any]] = []
    if not files:
        return results
    with sandbox.session(work) as session:
        for start in range(0, len(files), _FILES_AT_ONCE):
            some = files[start : start + _FILES_AT_ONCE]
            contents = list(_read(folder, some))
            readable = [(f.name, c) for f, c in zip(some, contents, strict=True) if isinstance(c, bytes)]
            outcomes = (
                outcome
                for first in range(0, len(readable), session.batch)
                for outcome in session.process(readable[first : first + session.batch])
            )
            results += [(_digest(c), next(outcomes)) if isinstance(c, bytes) else (0, c) for c in contents]
    return results


def _digest(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], signed=True)


@dataclass(frozen=True)
class _Loan:
    """Images that the job's other store has already decoded."""

    block: ImageBlock
    slots: Mapping[int, int]  # there, by the slot here

    def copy(self, groups: Sequence[str]) -> Iterator[tuple[int, tuple[int, Seen]]]:
        stored = {group: self.block.read(group) for group in groups}
        decoded, boxes = stored.pop("decoded"), stored.pop("detections", None)
        for slot, there in self.slots.items():
            detections = None
            if boxes is not None:
                rows = slice(boxes["offset"][there], boxes["offset"][there] + boxes["count"][there])
                detections = Detections(
                    boxes["box"][rows], boxes["score"][rows], boxes["label"][rows].tolist()
                )
            layers = {layer: stored_layer(columns, there) for layer, columns in stored.items()}
            seen = Seen(decoded["width"][there], decoded["height"][there], layers, detections)
            yield slot, (decoded["digest"][there], seen)


def _decode_block(
    block: ImageBlock, keys: Mapping[str, str], recipe: Recipe, sandbox: Sandbox, folder: Folder,
    files: Mapping[int, ImageFile], loans: Sequence[_Loan],
) -> dict[str, Mark]:  # fmt: skip
    results: dict[int, tuple[int, Any]] = dict(pair for loan in loans for pair in loan.copy(list(keys)))
    rest = {slot: file for slot, file in files.items() if slot not in results}
    results.update(
        zip(rest, process_files(sandbox, recipe.imaging(keys), folder, list(rest.values())), strict=True)
    )
    digests, outcomes = zip(*(results.get(slot, (0, None)) for slot in range(len(block.names))), strict=True)
    seen = [outcome if isinstance(outcome, Seen) else Seen(0, 0, {}, None) for outcome in outcomes]
    errors = [str(outcome) if isinstance(outcome, ImageError) else "" for outcome in outcomes]

    def write(group: str, columns: Any, **notes: Any) -> Mark:
        return block.store.group(group).write(block.number, keys[group], columns, notes)

    # Failures are recorded first, so that no finished group ever lacks an image without a reason.
    for group in keys:
        block.store.group(group).forget(block.number)
    sizes = {"width": [s.width for s in seen], "height": [s.height for s in seen]}
    columns = schema.fill(schema.DECODED, **sizes, digest=digests, error=errors)
    failed = {str(slot): error for slot, error in enumerate(errors) if error}
    marks = {"decoded": write("decoded", columns, identity=block.identity, errors=failed)}
    for layer in (group for group in recipe.formats if group in keys):
        marks[layer] = write(layer, layer_columns(recipe.formats[layer], [s.layers.get(layer) for s in seen]))
    if "detections" in keys:
        found = [s.detections or Detections(np.empty((0, 4)), np.empty(0), []) for s in seen]
        counts = Counter(label for detections in found for label in detections.labels)
        number = {label: index for index, label in enumerate(counts)}
        tables = [Boxes.of(d.boxes, [number[label] for label in d.labels], d.scores) for d in found]
        boxes = Boxes.join(tables, number_images=True)
        marks["detections"] = write("detections", box_columns(boxes, list(counts), len(seen)), labels=counts)
    return marks


class _Lender:
    """Finds a block's images in the other collection, wherever that has every group that is needed."""

    def __init__(self, ours: Collection, other: Collection | None, recipe: Recipe) -> None:
        self._other, self._recipe = other, recipe
        self._places = ours.places_of(other) if other else {}
        self._rows: dict[int, tuple[int, int]] = {}
        if other and self._places:
            self._marks = {group: other.store.group(group).marks() for group in recipe.versions}
            self._rows = {int(b.positions[s]): (n, s) for n, b in other.blocks.items() for s in b.live}

    def _has(self, block: ImageBlock, slot: int, groups: Sequence[str]) -> bool:
        marks = [self._marks[group].get(block.number) for group in groups]
        return all(
            mark
            and mark.key == self._recipe.key(group, block)
            and str(slot) not in mark.notes.get("errors", ())
            for group, mark in zip(groups, marks, strict=True)
        )

    def loans(self, block: ImageBlock, groups: Sequence[str]) -> list[_Loan]:
        if self._other is None:
            return []
        slots: dict[int, dict[int, int]] = defaultdict(dict)
        for slot in block.live:
            if (place := self._places.get(int(block.positions[slot]))) is not None:
                number, there = self._rows[place]
                if self._has(self._other.blocks[number], there, groups):
                    slots[number][slot] = there
        return [_Loan(self._other.blocks[number], pairs) for number, pairs in slots.items()]


def decode_images(
    runner: Runner, collection: Collection, recipe: Recipe, sandbox: Sandbox, other: Collection | None
) -> None:
    """Store what `recipe` makes of each image, and note on each block which images failed."""
    folder = Folder(str(collection.part.split.folder))
    lender = _Lender(collection, other, recipe)
    observed: list[ImageBlock] = []
    tally: Counter[str] = Counter()

    def task(number: int, stale: Sequence[str]) -> Any:
        block = collection.blocks[number]
        groups = list(recipe.versions) if "decoded" in stale else ["decoded", *stale]
        files = dict(
            zip(block.live, image_files(collection, block.positions[block.live].tolist()), strict=True)
        )
        keys = {group: recipe.key(group, block) for group in groups}
        return partial(
            _decode_block, block, keys, recipe, sandbox, folder, files, lender.loans(block, groups)
        )

    def observe(number: int, marks: Mapping[str, Mark]) -> None:
        block = collection.blocks[number]
        errors = {int(slot): error for slot, error in marks["decoded"].notes["errors"].items()}
        collection.blocks[number] = block = replace(
            block, errors={s: errors[s] for s in block.live if s in errors}
        )
        observed.append(block)
        tally.update(seen=len(block.live), failed=len(block.errors))
        if len(observed) >= min(_BLOCKS_BEFORE_STOPPING, len(collection.blocks)):
            _stop_if_most_failed(collection.name, observed, tally["failed"], tally["seen"])

    collection.marks |= runner.run_blocks(
        BlockStage(
            f"{collection.name} decoding",
            collection.store,
            {group: {"fingerprint": version} for group, version in recipe.versions.items()},
            collection.counts,
            lambda group, number: recipe.key(group, collection.blocks[number]),
            task,
            observe,
        )
    )


def _stop_if_most_failed(name: str, blocks: Sequence[ImageBlock], failed: int, seen: int) -> None:
    if 2 * failed > seen and failed >= min(_FEWEST_FAILURES_TO_STOP, seen):
        causes = [(error, block.names[slot]) for block in blocks for slot, error in block.errors.items()]
        cause = Counter(error for error, _ in causes).most_common(1)[0][0]
        raise InputError(
            f"{failed} of the first {seen} [{name}] images failed, so the job stopped. "
            f"The most common cause, as on {dict(causes)[cause]}: {cause}"
        )
