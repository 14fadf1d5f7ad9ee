"""`ctxdask search` on 10,000 and 100,000 images: python benchmarks/large_index.py DATA

The large indexes hold distinct seeded crops and flips of the stored grids of VOC's 3,500 images. Each has its
source's file, size and class token, so it can be shown, though its boxes are then displaced. The examples
are ten boxes of a label in VOC's own index, whose images are the first of the large ones.
"""

import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from harness import parse_arguments, print_table

import ctxdask
from ctxdask.api.run import make_index
from ctxdask.execution.partitioned import Partitioned, in_this_process
from ctxdask.execution.scratch import Scratch
from ctxdask.fewshot.summary import SUMMARY_BYTES, summarise
from ctxdask.fs import Location
from ctxdask.pipeline.blocking import DEEP_BLOCK
from ctxdask.pipeline.catalog import sort_catalog
from ctxdask.pipeline.index_reader import IndexReader
from ctxdask.pipeline.stored_index import StoredIndex
from ctxdask.store import schema
from ctxdask.store.catalog import Catalog
from ctxdask.store.group import BlockManifest, fingerprint
from ctxdask.store.models import write_model
from ctxdask.store.output import Output
from ctxdask.store.ragged import LayerFormat, layer_columns

SIZES = 10_000, 100_000
LABELS = "bird", "bus", "cow", "motorbike", "sofa"
LAYERS = {
    "patches": LayerFormat(False, "int8", 256, "cells"),
    "gist": LayerFormat(False, "float16", 384, "the class token"),
    "summary": LayerFormat(False, "uint8", SUMMARY_BYTES, "the summary", (1, 1)),
}
# A child's peak memory starts at its parent's, so the parent must be small.
MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run([sys.executable, *sys.argv[1:]], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - started, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024, file=sys.stderr)
"""


def varied(cells: np.ndarray, image: int, copy: int) -> np.ndarray:
    """An image's `copy`th variant, of which the first is the image itself."""
    cuts = np.random.default_rng(image).permutation(2 * 5**4 - 1)[copy - 1] + 1 if copy else 0
    flip, *sides = np.unravel_index(cuts, (2, 5, 5, 5, 5))
    rows, columns = cells.shape[:2]
    top, bottom = (side * (rows > 8) for side in sides[:2])
    left, right = (side * (columns > 8) for side in sides[2:])
    return np.ascontiguousarray(cells[top : rows - bottom, left : columns - right][:, :: 1 - 2 * flip])


def write_block(source: Path, target: Path, count: int, block: int) -> dict[str, BlockManifest]:
    reader, store = (
        IndexReader(StoredIndex.open(Location(str(source)))),
        Output(Location(str(target))).store("index"),
    )
    copies, positions = np.divmod(np.arange(count)[block * DEEP_BLOCK :][:DEEP_BLOCK], len(reader.names))
    identity = f"block {block} of {len(copies)}"
    keys = {group: fingerprint(version, identity) for group, version in reader.index.catalog.versions.items()}
    scenes = {
        s.name: s for some in reader.by_block(positions) for s in reader.scenes(some, ["patches", "gist"])
    }
    rows = {name: column[positions] for name, column in reader.columns.items()}
    layers = {"gist": [scenes[name].layers["gist"] for name in rows["name"]]}
    layers["patches"] = [
        varied(scenes[name].layers["patches"], *pair)
        for name, *pair in zip(rows["name"], positions, copies, strict=True)
    ]
    layers["summary"] = list(map(summarise, layers["patches"], layers["gist"]))
    rows["name"] = [
        f"{name}~{copy}" if copy else name for name, copy in zip(rows["name"], copies, strict=True)
    ]
    rows |= {"live": np.ones(len(copies), bool), "digest": rows["digest"] ^ copies}
    notes = {"identity": identity, "errors": {}}
    return {
        "images": store.group("images").write(block, identity, schema.fill(schema.IMAGES, **rows)),
        "decoded": store.group("decoded").write(
            block, keys["decoded"], schema.fill(schema.DECODED, **rows), notes
        ),
        **{
            n: store.group(n).write(block, keys[n], layer_columns(form, layers[n]))
            for n, form in LAYERS.items()
        },
    }


def build(source: Path, target: Path, count: int, workers: int | None) -> None:
    small, store = StoredIndex.open(Location(str(source))), Output(Location(str(target))).store("index")
    store.create()
    if not store.attributes("catalog"):
        with ProcessPoolExecutor(workers) as pool:
            blocks = list(
                pool.map(partial(write_block, source, target, count), range(-(-count // DEEP_BLOCK)))
            )
        for group in blocks[0]:
            own = (
                {"folder": small.catalog.folder}
                if group == "images"
                else {"fingerprint": small.catalog.versions[group]}
            )
            store.commit(group, {number: written[group] for number, written in enumerate(blocks)}, own)
        work = Partitioned(in_this_process, Scratch(Location(str(target / "scratch"))), count)
        table = sort_catalog(work, store.group("catalog"), "", Catalog.gather(store), [range(len(blocks))])
        store.commit("catalog", {None: table}, {})
    for model in (small.encoder, small.background()):
        manifest = write_model(store.group(model.group.name), "", model.load(), {})
        store.commit(model.group.name, {None: manifest}, manifest.notes)


def command(*arguments: object) -> tuple[float, float, float, bytes, bytes]:
    """A command's seconds, its processor time, its peak memory in MB, and what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", MEASURE, *map(str, arguments)], capture_output=True, check=True
    )
    *error, figures = done.stderr.splitlines()
    return *map(float, figures.split()), done.stdout, b"".join(error)


def rows(data: Path, work: Path, count: int, exhaustive: bool):
    path, voc = work / f"index-{count}", data / "voc2007"
    index = ctxdask.open_index(path)
    truth = ctxdask.open_index(work / "index-voc2007").read_examples([voc / "Annotations"])
    for number, label in enumerate(LABELS):
        own = [(each.image, each.boxes[each.labels.index(label)]) for each in truth if label in each.labels]
        own = [own[n] for n in np.random.default_rng(0).permutation(len(own))[:10]]
        examples = [f"{voc}/JPEGImages/{name}.jpg:{','.join(map(str, box))}" for name, box in own]
        search = ["-m", "ctxdask", "search", path, "--example", *examples, "--format", "csv"]
        peer = min(command("-c", "import xarray, zarr")[0] for _ in range(3))
        seconds, work, memory, out, opened = min(command(*search) for _ in range(2))
        index.search(own)
        started = time.perf_counter()
        index.search(own)
        repeat, slower = time.perf_counter() - started, ""
        if exhaustive and number == 0:
            _, whole, _, same, _ = command(*search, "--exhaustive")
            assert same == out
            slower = f"{whole / work:.0f}"
        yield (
            f"{count:,}", label, opened.split()[1].decode(), f"{seconds:.2f}", f"{seconds / peer:.1f}",
            f"{repeat:.2f}", f"{repeat / peer:.1f}", f"{memory:.0f}", slower,
        )  # fmt: skip


if __name__ == "__main__":
    arguments = parse_arguments(__doc__, ["build", "search", "exhaustive"])
    source = arguments.work / "index-voc2007"
    if "build" in arguments.only:
        make_index(arguments.data / "voc2007/JPEGImages", source, workers=arguments.workers)
        for count in SIZES:
            build(source, arguments.work / f"index-{count}", count, arguments.workers)
    if "search" in arguments.only:
        header = [
            "Images",
            "Label",
            "Opened",
            "Command, s",
            "Over the import",
            "Repeat, s",
            "Over the import",
            "MB",
        ]
        print_table(
            "The top 100 from ten boxes",
            [*header, "Exhaustive over the command, in processor time"],
            (
                row
                for n in SIZES
                for row in rows(arguments.data, arguments.work, n, "exhaustive" in arguments.only)
            ),
        )
