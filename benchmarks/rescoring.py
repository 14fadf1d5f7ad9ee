"""What the default rescoring gains, and that it does no harm: python benchmarks/rescoring.py DATA"""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
from harness import Bench, gain, on_cluster, parse_arguments, points, print_table

from ctxdask.api.planning import make_plan
from ctxdask.formats.images import decode_image, image_size
from ctxdask.formats.split import Split

SETS = ("campus", "inria", "voc2007")
SEEDS = 5


def gains(bench: Bench, **overrides: Any) -> None:
    results = {name: bench.run(f"{name}-rescore", **overrides)["rescore"] for name in SETS}
    rows = []
    for name, result in results.items():
        before, after = result["before"], result["after"]
        worst = min(after["labels"][label] - value for label, value in before["labels"].items())
        other = rescored_as(bench, name, "coco", **overrides)
        shortfall = (1 - after["mean"]) / (1 - before["mean"])
        rows.append([
            name, points(before["mean"]), points(after["mean"]), gain(result), f"{100 * worst:+.1f}",
            f"{shortfall:.2f}", f"{result['calibration']['error']:.3f}", other,
        ])  # fmt: skip
    header = [
        "Set",
        "Detector",
        "Rescored",
        "Gain",
        "Worst label",
        "Shortfall left",
        "Calibration error",
        "COCO AP",
    ]
    print_table(f"Rescoring {overrides or 'with the defaults'}", header, rows)
    reports = [result["training"] for result in results.values()]
    print_table(
        "Points gained out of fold on the training images, by each cue alone",
        ["Cue", *SETS],
        [
            *(
                [cue, *(f"{100 * report['cues'][cue]:+.1f}" for report in reports)]
                for cue in reports[0]["cues"]
            ),
            ["all", *(f"{100 * report['gain']:+.1f}" for report in reports)],
        ],
    )


def rescored_as(bench: Bench, name: str, protocol: str, **overrides: Any) -> str:
    """The same model's results under another protocol."""
    model = str(bench.work / name / "model.zarr")
    job = {**overrides, "train": None, "model": model, "evaluate__protocol": protocol}
    result = bench.run(f"{name}-rescore", **job)["rescore"]
    return f"{points(result['before']['mean'])} to {points(result['after']['mean'])}"


def viewpoint(bench: Bench) -> None:
    results = [bench.run(f"{name}-rescore", rescore__cues=["viewpoint"])["rescore"] for name in SETS]
    print_table("Viewpoint alone, after Hoiem", SETS, [map(gain, results)])


def split_of(bench: Bench, name: str, part: str) -> Split:
    return make_plan(bench.job(f"{name}-rescore")).parts[part].split


def few_images(bench: Bench, name: str, seed: int) -> dict[str, Any]:
    names = np.random.default_rng(seed).choice(split_of(bench, name, "train").images.names, 20, replace=False)
    (listing := bench.work / "twenty.txt").write_text("\n".join(names))
    return {"output": f"{name}-twenty", "train__list": str(listing), "seed": seed}


def shuffled_images(bench: Bench, name: str, seed: int) -> dict[str, Any]:
    """Each image gets another's pixels, stretched to its own size."""
    folder = bench.work / f"{name}-shuffled-images"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for part in ("train", "apply"):
        split = split_of(bench, name, part)
        paths = [Path(str(split.folder), path) for path in split.images.paths]
        for path, other in zip(paths, np.random.default_rng(seed).permutation(len(paths)), strict=True):
            size = image_size(path.read_bytes())
            pixels = cv2.resize(decode_image(paths[other].read_bytes()), size)
            cv2.imwrite(str(folder / path.name), pixels[:, :, ::-1])
    return {
        "output": f"{name}-shuffled",
        "train__images": str(folder),
        "apply__images": str(folder),
        "seed": seed,
    }


def higher_cut(bench: Bench, name: str, seed: int) -> dict[str, Any]:
    table = pd.read_csv(bench.job(f"{name}-rescore").sections["apply"].detections[0], dtype={"image": str})
    table[table.score >= 0.25].to_csv(path := bench.work / "cut.csv", index=False)
    return {"apply__detections": str(path), "seed": seed}


def no_harm(bench: Bench) -> None:
    cases = {"20 training images": few_images, "shuffled images": shuffled_images, "cut at 0.25": higher_cut}

    def cells(case: Any) -> Iterator[str]:
        for name in SETS:
            # A whole training on voc2007 is slow, and varies little with the seed.
            seeds = range(2 if name == "voc2007" and case is not few_images else SEEDS)
            found = [
                100 * bench.run(f"{name}-rescore", **case(bench, name, s))["rescore"]["gain"] for s in seeds
            ]
            yield f"{np.mean(found):+.1f} (worst {min(found):+.1f})"

    print_table(
        "No harm: mean points gained", ["", *SETS], ([title, *cells(case)] for title, case in cases.items())
    )


def main() -> None:
    parts = {
        "default": gains,
        "deep": lambda bench: gains(bench, rescore__features="dinov2"),
        "viewpoint": viewpoint,
        "harm": no_harm,
    }
    arguments = parse_arguments(__doc__, list(parts))
    with on_cluster(arguments) as bench:
        for part in arguments.only:
            parts[part](bench)


if __name__ == "__main__":
    main()
