"""The demo's inputs: generated scenes, their truth, a simulated detector's boxes, and a job file."""

import csv
from collections.abc import Iterable
from pathlib import Path

from PIL import Image

from ctxdask.core.boxes import CORNERS
from ctxdask.core.errors import InputError
from ctxdask.simulate import LABELS, simulate

JOB = """\
# The demo's job. Point it at your own files, and run it with: ctxdask run job.toml
output = "out"                           # paths start at this file's folder

[train]
images = "train/images"
truth = "train/truth.csv"                # or VOC, COCO or YOLO
detections = "train/detections.csv"      # from a detector that was not trained on these images

[apply]
images = "apply/images"
truth = "apply/truth.csv"                # optional: it turns evaluation on
detections = "apply/detections.csv"

[rescore]
features = "none"                        # so that the demo needs no download; the default is "dinov2"

[search]
features = "sift"                        # likewise. For photographs, remove this key and the next two
words = 300
cells = 48                               # on the longer side; leave it out to suit your boxes
top = 20

[evaluate]
protocol = "voc12"
"""


def write_scenes(
    folder: Path, names: Iterable[str], seed: int = 0, size: tuple[int, int] = (320, 240)
) -> None:
    """Write images/, truth.csv and detections.csv."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    with (
        (folder / "truth.csv").open("w", newline="") as truth_file,
        (folder / "detections.csv").open("w", newline="") as detections_file,
    ):
        truth, detections = csv.writer(truth_file), csv.writer(detections_file)
        truth.writerow(["image", "label", *CORNERS])
        detections.writerow(["image", "label", "score", *CORNERS])
        for name in names:
            scene = simulate(name, seed, size)
            if not (path := folder / "images" / f"{name}.jpg").exists():
                Image.fromarray(scene.rgb).save(path, quality=92)
            rows = [
                [name, LABELS[n], *box]
                for n, box in zip(scene.truth.label, scene.truth.box.round(1), strict=True)
            ]
            truth.writerows(rows or [[name, "", "", "", "", ""]])
            found = scene.detections
            detections.writerows(
                [name, LABELS[n], score, *box]
                for n, score, box in zip(found.label, found.score.round(5), found.box.round(1), strict=True)
            )


def write_demo(folder: Path) -> Path:
    """Write the demo's files and return its job file. An earlier demo, perhaps edited, is left alone."""
    job, marker = folder / "job.toml", folder / ".ctxdask-demo"
    if not marker.exists() and any(
        (folder / name).exists() for name in ("job.toml", "train", "apply", "out")
    ):
        raise InputError(f"{folder} holds files that the demo would overwrite. Name a new folder.")
    if not job.exists():
        folder.mkdir(parents=True, exist_ok=True)
        marker.touch()
        write_scenes(folder / "train", (f"train-{number:03}" for number in range(120)))
        write_scenes(folder / "apply", (f"apply-{number:03}" for number in range(80)))
        job.write_text(JOB)
    return job
