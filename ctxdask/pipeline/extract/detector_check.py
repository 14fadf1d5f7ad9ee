"""Noticing that a detector has changed, for any reason, by running it on a few stored images."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ctxdask.core.errors import ImageError
from ctxdask.detectors.loader import Detections, Detector, stored_detections
from ctxdask.execution.runner import Runner
from ctxdask.execution.sandbox import Sandbox
from ctxdask.fs import Location
from ctxdask.pipeline.block import ImageBlock
from ctxdask.pipeline.dataset import BlockedDataset
from ctxdask.pipeline.extract.extractor import Extractor
from ctxdask.pipeline.extract.read import process_files
from ctxdask.pipeline.extract.spec import ExtractionSpec

_BLOCKS, _IMAGES = 2, 4  # of each collection, and of each block


def _same(first: Detections | None, second: Detections | None) -> bool:
    """Up to the rounding in which processors differ."""
    if first is None or second is None or sorted(first.labels) != sorted(second.labels):
        return first is second
    return np.allclose(np.sort(first.boxes, 0), np.sort(second.boxes, 0), atol=0.1) and np.allclose(
        np.sort(first.scores), np.sort(second.scores), rtol=1e-4, atol=1e-5
    )


def _has_changed(block: ImageBlock, detector: Detector, sandbox: Sandbox, folder: Location) -> bool | None:
    """None if the detector does not even agree with itself."""
    boxes, digests = block.read("detections"), block.read("decoded", ["digest"])["digest"]
    slots = sorted(block.live, key=lambda slot: -boxes["count"][slot])[:_IMAGES]

    def detect() -> dict[int, Detections | None]:
        results = process_files(sandbox, Extractor(detector=detector), folder, block.files(slots))
        return {
            slot: None if isinstance(seen, ImageError) else seen.detections
            for slot, (digest, seen) in zip(slots, results, strict=True)
            if digest == digests[slot]
        }

    now = detect()
    if all(_same(found, stored_detections(boxes, slot)) for slot, found in now.items()):
        return False
    return all(_same(found, now.get(slot)) for slot, found in detect().items()) or None


def detector_revision(
    runner: Runner, datasets: Sequence[BlockedDataset], detector: Detector, sandbox: Sandbox
) -> int:
    """A number that rises whenever the detector no longer gives its stored boxes."""
    manifests = [runner.valid_manifests(dataset.store.group("detections")) for dataset in datasets]
    revision = max(
        (manifest.notes.get("revision", 0) for some in manifests for manifest in some.values()), default=0
    )
    if runner.dry_run:  # which runs none of the user's code
        return revision
    extraction, checks = ExtractionSpec.of((), (), detector, revision), []
    for dataset, stored in zip(datasets, manifests, strict=True):
        decoded = runner.valid_manifests(dataset.store.group("decoded"))
        current = [
            block
            for number, block in dataset.blocks.items()
            if number in decoded
            and number in stored
            and stored[number].key == extraction.key("detections", block)
        ]
        current.sort(key=lambda block: -stored[block.number].shape("score")[0])
        for block in current[:_BLOCKS]:
            checks.append(partial(_has_changed, block, detector, sandbox, dataset.folder))
    verdicts = runner.run_tasks("checking the detector", dict(enumerate(checks))).values()
    if any(verdicts):
        runner.note(f"The detector {detector.name!r} no longer gives its stored boxes, so it is run again.")
    elif None in verdicts:
        runner.note(f"The detector {detector.name!r} gives other boxes each time. Its stored ones are kept.")
    return revision + any(verdicts)
