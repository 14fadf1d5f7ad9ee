"""What a worker does with one block's images."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.errors import ImageError
from ctxdask.core.scene import SIGNATURE
from ctxdask.detectors.loader import Detections
from ctxdask.execution.sandbox import Sandbox
from ctxdask.formats.box_scale import check_box_scale
from ctxdask.fs import Location
from ctxdask.maps.duplicates import signature_of_colour
from ctxdask.pipeline.block import ImageBlock
from ctxdask.pipeline.extract.extractor import ImageFeatures
from ctxdask.pipeline.extract.read import process_files
from ctxdask.pipeline.extract.reuse import CachedRows
from ctxdask.pipeline.extract.spec import ExtractionSpec
from ctxdask.store import schema
from ctxdask.store.group import BlockManifest
from ctxdask.store.ragged import box_columns, layer_columns


def _indexed_results(block: ImageBlock) -> dict[int, tuple[int, ImageFeatures | ImageError]]:
    """What the index recorded of each live image when it decoded it."""
    rows = replace(block, indexed=frozenset(["decoded"])).read("decoded")
    digests, widths, heights, errors = (
        rows[name].tolist() for name in ("digest", "width", "height", "error")
    )
    return {
        s: (
            digests[s],
            ImageError(errors[s]) if errors[s] else ImageFeatures(widths[s], heights[s], {}, None),
        )
        for s in block.live
    }


def decode_block(
    keys: Mapping[str, str], extraction: ExtractionSpec, sandbox: Sandbox, folder: Location,
    lookup: Sequence[CachedRows], block: ImageBlock,
) -> dict[str, BlockManifest]:  # fmt: skip
    results: dict[int, tuple[int, Any]] = dict(pair for cached in lookup for pair in cached.copy(list(keys)))
    indexed = _indexed_results(block) if block.index else {}
    # An index's failures stand, since its layers lack those images.
    results |= {s: r for s, r in indexed.items() if len(keys) == 1 or isinstance(r[1], ImageError)}
    if rest := [slot for slot in block.live if slot not in results]:
        work = extraction.extractor(keys)
        results.update(zip(rest, process_files(sandbox, work, folder, block.files(rest)), strict=True))
    for slot, (digest, _) in indexed.items():
        if results[slot][0] not in (digest, 0):
            results[slot] = (
                digest,
                ImageError("it has changed since it was indexed: run `ctxdask index` again"),
            )
    digests, outcomes = zip(*(results.get(slot, (0, None)) for slot in range(block.slots)), strict=True)
    seen = [
        outcome if isinstance(outcome, ImageFeatures) else ImageFeatures(0, 0, {}, None)
        for outcome in outcomes
    ]
    errors = [str(outcome) if isinstance(outcome, ImageError) else "" for outcome in outcomes]

    def write(group: str, columns: Any, **notes: Any) -> BlockManifest:
        return block.store.group(group).write(block.number, keys[group], columns, notes)

    # Failures are recorded first, so that no finished group ever lacks an image without a reason.
    for group in keys:
        block.store.group(group).invalidate(block.number)
    sizes = {"width": [s.width for s in seen], "height": [s.height for s in seen]}
    columns = schema.fill(schema.DECODED, **sizes, digest=digests, error=errors)
    failed = {str(slot): error for slot, error in enumerate(errors) if error}
    manifests = {"decoded": write("decoded", columns, identity=block.identity, errors=failed)}
    for layer in (group for group in extraction.formats if group in keys):
        manifests[layer] = write(
            layer, layer_columns(extraction.formats[layer], [s.layers.pop(layer, None) for s in seen])
        )
    if "detections" in keys:
        found = [s.detections or Detections(np.empty((0, 4)), np.empty(0), []) for s in seen]
        counts = Counter(label for detections in found for label in detections.labels)
        number = {label: index for index, label in enumerate(counts)}
        tables = [Boxes.of(d.boxes, [number[label] for label in d.labels], d.scores) for d in found]
        boxes = Boxes.join(tables, number_images=True)
        size = np.column_stack([sizes["width"], sizes["height"]])[boxes.image]
        check_box_scale(boxes.box, size, "The detector's boxes", boxes.image, smaller=False)
        notes = {"labels": counts, "revision": extraction.detector_revision}
        manifests["detections"] = write("detections", box_columns(boxes, list(counts), len(seen)), **notes)
    return manifests


def derive_block(
    layer: str, extraction: ExtractionSpec, derive: Callable[..., np.ndarray], sources: Sequence[str],
    block: ImageBlock,
) -> dict[str, BlockManifest]:  # fmt: skip
    """Compute a layer from stored ones, without an image."""
    inputs = zip(*(block.layer(source, range(block.slots)) for source in sources), strict=True)
    columns = layer_columns(
        extraction.formats[layer], [derive(*each) if each[0].size else None for each in inputs]
    )
    return {layer: block.store.group(layer).write(block.number, extraction.key(layer, block), columns)}


def sign_format_1_block(extraction: ExtractionSpec, block: ImageBlock) -> dict[str, BlockManifest]:
    """Format 1 has no signatures. They follow from a colour map; without one, no image has a duplicate."""
    if block.store.group("colour").manifest(block.number):
        return derive_block(SIGNATURE, extraction, signature_of_colour, ["colour"], block)
    columns = layer_columns(extraction.formats[SIGNATURE], [None] * block.slots)
    key = extraction.key(SIGNATURE, block)
    return {SIGNATURE: block.store.group(SIGNATURE).write(block.number, key, columns)}
