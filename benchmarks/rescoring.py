"""What rescoring and refinement gain, and that they do no harm: python benchmarks/rescoring.py DATA"""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
from harness import (
    Bench,
    gain,
    on_cluster,
    parse_arguments,
    plan_of,
    points,
    print_table,
    seconds_each,
    split_of,
)
from rescoring_cues import few_training_images
from rescoring_jobs import CONFIGS, indexed_job, table_as_coco

import ctxdask
from ctxdask.api.run import execute
from ctxdask.core.boxes import boxes_of_image
from ctxdask.formats.images import decode_image, image_size
from ctxdask.formats.split import Split
from ctxdask.pipeline.query import output_at

SETS = ("campus", "inria", "DETR")
SEEDS = 3
CLASSICAL = {"rescore__features": "none"}
TABLES = {"rescore": "rescored", "refine": "refined"}


def gains(bench: Bench, suffix: str = "", **overrides: Any) -> None:
    jobs = {name: indexed_job(bench, name, output=name + suffix, **overrides) for name in CONFIGS}
    runs = {name: execute(job, client=bench.client) for name, job in jobs.items()}
    rows, counts = [], []
    for name, metrics in runs.items():
        best, baseline = max(metrics["rescore"]["baselines"].items(), key=lambda item: item[1]["gain"])
        point = f"{baseline['correct']}, {baseline['false']}"
        counts.append([name, point, f"{best} ({100 * baseline['gain']:+.1f})", *changes(baseline)])
        for key in (key for key in TABLES if key in metrics):
            result, coco = metrics[key], table_as_coco(jobs[name], TABLES[key])
            before, after = result["before"], result["after"]
            worst = min(after["labels"][label] - value for label, value in before["labels"].items())
            rows.append([
                name, TABLES[key], points(before["mean"]), gain(result), f"{100 * worst:+.1f}",
                f"{(1 - after['mean']) / (1 - before['mean']):.2f}", points(coco["before"]["mean"]),
                gain(coco),
                "{error:.3f}, {debiased_error:.3f}".format(**result["calibration"]),
            ])  # fmt: skip
            counts.append([name, "", TABLES[key], *changes(result["at_equal"])])
    header = (
        "Set",
        "Table",
        "Detector",
        "Gain",
        "Worst label",
        "Shortfall left",
        "COCO AP",
        "Gain",
        "Calibration",
    )
    print_table(f"Gains {overrides or 'with the defaults'}", header, rows)
    print_table("At equal recall or precision", ["Set", "Correct, false", "", "False", "Objects"], counts)
    by_cue({name: metrics["rescore"]["training"] for name, metrics in runs.items()})
    for name, job in jobs.items():
        seconds = output_at(job.output).read_journal()["seconds"]
        print(f"{name}: seconds of this run's stages: {seconds}")


def changes(counts: dict[str, int]) -> list[str]:
    return [f"{-counts['false_removed']:+}", f"{counts['objects_gained']:+}"]


def by_cue(reports: dict[str, dict[str, Any]]) -> None:
    def cell(report: dict[str, Any], cue: str) -> str:
        return f"{100 * report['cues'][cue]:+.1f}{'' if cue in report['dropped'] else ' kept'}"

    rows = [[cue, *(cell(report, cue) for report in reports.values())] for cue in reports["DETR"]["cues"]]
    for title, key in ("the boxes alone", "gain_from_boxes"), ("the kept cues", "gain"):
        rows.append([title, *(f"{100 * report[key]:+.1f}" for report in reports.values())])
    print_table(
        "Points gained out of fold on the training images, by each cue alone", ["Cue", *reports], rows
    )


def one_image(bench: Bench) -> None:
    """It needs the models of the parts `default` and `classical`."""
    split, calls = inputs_of(bench, "NanoDet", "apply"), []
    for place, path in enumerate(split.images.paths[:10]):
        boxes = boxes_of_image(split.detections, place)
        rgb = decode_image(Path(str(split.folder), path).read_bytes())
        calls.append((rgb, boxes.box, boxes.score, [split.labels[label] for label in boxes.label]))
    deep, classical = (ctxdask.load_model(bench.work / name) for name in ("NanoDet", "NanoDet-none"))
    methods = {
        'rescore, features = "none"': classical.rescore, "rescore": deep.rescore, "refine": deep.refine,
        "the features alone": lambda rgb, *_: deep.scene(rgb),
    }  # fmt: skip
    rows = ([name, f"{1000 * seconds_each(lambda c, f=f: f(*c), calls):.0f}"] for name, f in methods.items())
    print_table("Milliseconds of one core for an image and NanoDet's boxes", ["Call", "Time"], rows)


def run(bench: Bench, name: str, **overrides: Any) -> dict[str, Any]:
    return bench.run(CONFIGS[name], **overrides)["rescore"]


def viewpoint(bench: Bench) -> None:
    results = [run(bench, name, rescore__cues=["viewpoint"]) for name in SETS]
    print_table("Viewpoint alone, after Hoiem", SETS, [map(gain, results)])


def inputs_of(bench: Bench, name: str, part: str) -> Split:
    return split_of(plan_of(bench.job(CONFIGS[name])), part)


def few_images(bench: Bench, name: str, seed: int) -> dict[str, Any]:
    names = np.random.default_rng(seed).choice(
        inputs_of(bench, name, "train").images.names, 20, replace=False
    )
    (listing := bench.work / "twenty.txt").write_text("\n".join(names))
    return {"output": f"{name}-twenty", "train__list": str(listing), "seed": seed}


def shuffled_images(bench: Bench, name: str, seed: int) -> dict[str, Any]:
    """Each image gets another's pixels, stretched to its own size."""
    folder = bench.work / f"{name}-shuffled-images"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for part in ("train", "apply"):
        split = inputs_of(bench, name, part)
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
    table = pd.read_csv(bench.job(CONFIGS[name]).sections["apply"].detections[0], dtype={"image": str})
    table[table.score >= 0.25].to_csv(path := bench.work / "cut.csv", index=False)
    return {"apply__detections": str(path), "seed": seed}


def no_harm(bench: Bench) -> None:
    cases = {"20 training images": few_images, "shuffled images": shuffled_images, "cut at 0.25": higher_cut}

    def cells(case: Any) -> Iterator[str]:
        for name in SETS:
            # A whole training on voc2007 is slow, and varies little with the seed.
            seeds = range(1 if name == "DETR" and case is not few_images else SEEDS)
            found = [100 * run(bench, name, **CLASSICAL, **case(bench, name, s))["gain"] for s in seeds]
            yield f"{np.mean(found):+.1f} (worst {min(found):+.1f})"

    print_table(
        "No harm: mean points gained", ["", *SETS], ([title, *cells(case)] for title, case in cases.items())
    )


def main() -> None:
    parts = {
        "default": gains,
        "classical": lambda bench: gains(bench, "-none", **CLASSICAL),
        "image": one_image,
        "few": few_training_images,
        "viewpoint": viewpoint,
        "harm": no_harm,
    }
    arguments = parse_arguments(__doc__, list(parts))
    with on_cluster(arguments) as bench:
        for part in arguments.only:
            parts[part](bench)


if __name__ == "__main__":
    main()
