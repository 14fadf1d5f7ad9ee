"""The requests that both jobs make of object storage, on moto's server: python benchmarks/s3_requests.py WORK

A server on loopback says nothing of latency, so this counts requests, and the processor time of making one.
"""

import argparse
import contextlib
import os
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

from harness import print_table, seconds_each
from harness import processes as tools
from scale import JOB, fit_model, write_collection

from ctxdask.fs import Location

BLOCK = 1500  # about what a large collection has
SIZES = (3000, 6000)


def requests_made(processes: tools.Processes, server, s3, model: Path, count: int) -> Counter[str]:
    folder = processes.folder / str(count)
    write_collection(folder, 0, count)
    s3.put(str(folder / "images"), f"bucket/{count}/images", recursive=True)
    (folder / "job.toml").write_text(JOB)
    keys = {
        "output": f"s3://bucket/{count}/out",
        "apply.images": f"s3://bucket/{count}/images",
        "model": model,
    }
    options = [f"--set={key}={value}" for key, value in {**keys, "block_size": BLOCK}.items()]
    start = len(server.log())
    job = processes.start(sys.executable, "-m", "ctxdask", "run", folder / "job.toml", *options)
    assert job.wait() == 0, job.log()
    lines = re.findall(r"(GET|HEAD|PUT|DELETE|POST) /bucket(/\d+/images/)?", server.log()[start:])
    return Counter(
        f"{method} {'an image' if image else 'in the stores, or a listing'}" for method, image in lines
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="for the model, which is reused")
    work, port = parser.parse_args().work.absolute(), tools.free_port()
    fit_model(work)
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.closing(tools.Processes(Path(scratch))) as processes,
    ):
        server = processes.start(sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port)
        s3 = processes.use_s3(port, "secret")
        s3.mkdir("bucket")
        few, many = (requests_made(processes, server, s3, work / "fitted", count) for count in SIZES)
        each = {kind: (many[kind] - few[kind]) / (SIZES[1] - SIZES[0]) for kind in sorted(many)}
        rows = ([kind, f"{BLOCK * count:.0f}", f"{256 * count:.1f}"] for kind, count in each.items())
        print_table("Further requests", ["Request", f"For a block of {BLOCK:,}", "For 256 images"], rows)
        os.environ.update(processes.environment)
        images = Location(f"s3://bucket/{SIZES[0]}/images")
        names = list(images.entries())[:160]
        batches = [names[start : start + 16] for start in range(0, len(names), 16)]
        print(f"\nReading an image takes {1e3 * seconds_each(images.read, batches) / 16:.1f} ms of a core.")


if __name__ == "__main__":
    main()
