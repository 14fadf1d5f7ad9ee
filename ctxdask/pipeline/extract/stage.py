"""The one pass over pixels: each image is decoded once, for every group that needs it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.errors import ImageError, InputError
from ctxdask.core.messages import format_names
from ctxdask.core.scene import SIGNATURE
from ctxdask.detectors.loader import Detections
from ctxdask.execution.runner import BlockStage, Runner
from ctxdask.execution.sandbox import Sandbox
from ctxdask.fewshot.cells import CELL_LAYER, TOKEN_LAYER
from ctxdask.fewshot.summary import SUMMARY_LAYER, summarise
from ctxdask.formats.box_scale import check_box_scale
from ctxdask.fs import Location
from ctxdask.maps.duplicates import signature_of_colour
from ctxdask.pipeline.block import ImageBlock
from ctxdask.pipeline.dataset import BlockedDataset
from ctxdask.pipeline.extract.extractor import ImageFeatures
from ctxdask.pipeline.extract.read import ImageFile, process_files
from ctxdask.pipeline.extract.reuse import CachedRows, DecodedCache
from ctxdask.pipeline.extract.spec import ExtractionSpec
from ctxdask.pipeline.indexed import read_from_index, whole_index
from ctxdask.store import schema
from ctxdask.store.group import BlockManifest
from ctxdask.store.ragged import box_columns, layer_columns

_FEWEST_FAILURES_TO_STOP = 10
_BLOCKS_BEFORE_STOPPING = 4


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


def _decode_block(
    block: ImageBlock, keys: Mapping[str, str], extraction: ExtractionSpec, sandbox: Sandbox,
    folder: Location, files: Mapping[int, ImageFile], lookup: Sequence[CachedRows],
) -> dict[str, BlockManifest]:  # fmt: skip
    results: dict[int, tuple[int, Any]] = dict(pair for cached in lookup for pair in cached.copy(list(keys)))
    indexed = _indexed_results(block) if block.index else {}
    # An index's failures stand, since its layers lack those images.
    results |= {s: r for s, r in indexed.items() if len(keys) == 1 or isinstance(r[1], ImageError)}
    if rest := {slot: file for slot, file in files.items() if slot not in results}:
        work = extraction.extractor(keys)
        results.update(zip(rest, process_files(sandbox, work, folder, list(rest.values())), strict=True))
    for slot, (digest, _) in indexed.items():
        if results[slot][0] not in (digest, 0):
            results[slot] = (
                digest,
                ImageError("it has changed since it was indexed: run `ctxdask index` again"),
            )
    digests, outcomes = zip(*(results.get(slot, (0, None)) for slot in range(len(block.names))), strict=True)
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
            layer, layer_columns(extraction.formats[layer], [s.layers.get(layer) for s in seen])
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


def _derive_block(
    layer: str, extraction: ExtractionSpec, derive: Callable[..., np.ndarray], sources: Sequence[str],
    block: ImageBlock,
) -> dict[str, BlockManifest]:  # fmt: skip
    """Compute a layer from stored ones, without an image."""
    inputs = zip(*(block.layer(source, range(len(block.names))) for source in sources), strict=True)
    columns = layer_columns(
        extraction.formats[layer], [derive(*each) if each[0].size else None for each in inputs]
    )
    return {layer: block.store.group(layer).write(block.number, extraction.key(layer, block), columns)}


def decode_images(
    runner: Runner,
    dataset: BlockedDataset,
    extraction: ExtractionSpec,
    sandbox: Sandbox,
    other: BlockedDataset | None,
) -> None:
    """Store what `extraction` makes of each image, and note on each block which images failed."""
    indexed = read_from_index(dataset, extraction)
    versions = {group: version for group, version in extraction.versions.items() if group not in indexed}
    summary = versions.pop(SUMMARY_LAYER, None)
    if dataset.part.index and (
        lacking := [group for group in versions if group not in ("decoded", "detections")]
    ):
        runner.note(
            f"The index of [{dataset.name}] lacks {format_names(lacking)} as this job needs them, or has "
            "them from another network or grid. They are computed from its images."
        )
    if len(versions) == 1:  # `decoded`, which the index has
        other = None
    elif other and other.part.index:
        other = whole_index(other.part)
    folder = dataset.folder
    cache = DecodedCache(dataset, other, extraction)
    observed: list[ImageBlock] = []
    tally: Counter[str] = Counter()

    def task(number: int, stale: Sequence[str]) -> Any:
        block = dataset.blocks[number]
        if stale == [SIGNATURE] and "colour" in extraction.formats:  # as in format 1
            return partial(_derive_block, SIGNATURE, extraction, signature_of_colour, ["colour"], block)
        groups = list(versions) if "decoded" in stale else ["decoded", *stale]
        files = dict(zip(block.live, dataset.files(block.positions[block.live].tolist()), strict=True))
        keys = {group: extraction.key(group, block) for group in groups}
        return partial(
            _decode_block, block, keys, extraction, sandbox, folder, files, cache.lookup(block, groups)
        )

    def on_block_done(number: int, manifests: Mapping[str, BlockManifest]) -> None:
        block = dataset.blocks[number]
        errors = {int(slot): error for slot, error in manifests["decoded"].notes["errors"].items()}
        dataset.blocks[number] = block = replace(
            block, errors={s: errors[s] for s in block.live if s in errors}
        )
        observed.append(block)
        tally.update(seen=len(block.live), failed=len(block.errors))
        if len(observed) >= min(_BLOCKS_BEFORE_STOPPING, len(dataset.blocks)):
            _stop_if_most_failed(dataset.name, observed, tally["failed"], tally["seen"])

    dataset.manifests |= runner.run_blocks(
        BlockStage(
            f"{dataset.name} decoding",
            dataset.store,
            {group: {"fingerprint": version} for group, version in versions.items()},
            dataset.counts,
            lambda group, number: extraction.key(group, dataset.blocks[number]),
            task,
            on_block_done,
        )
    )
    if summary:
        summarised = partial(_derive_block, SUMMARY_LAYER, extraction, summarise, [CELL_LAYER, TOKEN_LAYER])
        dataset.manifests |= runner.run_blocks(
            BlockStage(
                f"{dataset.name} summaries",
                dataset.store,
                {SUMMARY_LAYER: {"fingerprint": summary}},
                dataset.counts,
                lambda group, number: extraction.key(group, dataset.blocks[number]),
                lambda number, _: partial(summarised, dataset.blocks[number]),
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
