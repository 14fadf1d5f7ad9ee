"""The one pass over pixels: each image is decoded once, for every group that needs it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.errors import ImageError, InputError
from ctxdask.formats.box_scale import check_box_scale
from ctxdask.fs import Location
from ctxdask.maps.duplicates import signature_of_colour
from ctxdask.stages.block import ImageBlock
from ctxdask.stages.detector import Detections
from ctxdask.stages.image_files import ImageFile, process_files
from ctxdask.stages.imaging import SIGNATURE, Seen
from ctxdask.stages.inventory import Collection
from ctxdask.stages.lending import Lender, Loan
from ctxdask.stages.recipe import Recipe
from ctxdask.stages.runner import BlockStage, Runner
from ctxdask.stages.sandbox import Sandbox
from ctxdask.store import schema
from ctxdask.store.group import Mark
from ctxdask.store.tables import LayerFormat, box_columns, layer_columns, stored_layer

_FEWEST_FAILURES_TO_STOP = 10
_BLOCKS_BEFORE_STOPPING = 4


def _decode_block(
    block: ImageBlock, keys: Mapping[str, str], recipe: Recipe, sandbox: Sandbox, folder: Location,
    files: Mapping[int, ImageFile], loans: Sequence[Loan],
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
        size = np.column_stack([sizes["width"], sizes["height"]])[boxes.image]
        check_box_scale(boxes.box, size, "The detector's boxes", boxes.image, smaller=False)
        notes = {"labels": counts, "revision": recipe.detector_revision}
        marks["detections"] = write("detections", box_columns(boxes, list(counts), len(seen)), **notes)
    return marks


def _sign_block(block: ImageBlock, key: str, form: LayerFormat) -> dict[str, Mark]:
    """Format 1 stored no signatures, but its colour maps give them without an image."""
    maps = map(partial(stored_layer, block.read("colour")), range(len(block.names)))
    columns = layer_columns(form, [signature_of_colour(each) if each.size else None for each in maps])
    return {SIGNATURE: block.store.group(SIGNATURE).write(block.number, key, columns)}


def decode_images(
    runner: Runner, collection: Collection, recipe: Recipe, sandbox: Sandbox, other: Collection | None
) -> None:
    """Store what `recipe` makes of each image, and note on each block which images failed."""
    folder = collection.folder
    lender = Lender(collection, other, recipe)
    observed: list[ImageBlock] = []
    tally: Counter[str] = Counter()

    def task(number: int, stale: Sequence[str]) -> Any:
        block = collection.blocks[number]
        if stale == [SIGNATURE] and "colour" in recipe.formats:
            return partial(_sign_block, block, recipe.key(SIGNATURE, block), recipe.formats[SIGNATURE])
        groups = list(recipe.versions) if "decoded" in stale else ["decoded", *stale]
        files = dict(zip(block.live, collection.files(block.positions[block.live].tolist()), strict=True))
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
