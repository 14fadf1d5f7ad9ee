"""The evaluators beside published figures and pycocotools, in agreement and in speed.

    python benchmarks/evaluators.py DATA

DATA holds metrics/, campus/, inria/ and voc2007/. The exit status is 1 if a figure is missed.
"""

import argparse
import contextlib
import importlib.util
import io
import json
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ctxdask.core.boxes import Boxes
from ctxdask.formats.split import load_split
from ctxdask.metrics.evaluation import evaluate
from ctxdask.metrics.intervals import gain_interval
from ctxdask.metrics.settings import EvaluateSettings


def score(truth, detections, subset=None, **settings):
    split = load_split(None, truth=[str(truth)], detections=[str(detections)], subset=subset)
    sizes = len(split.images), len(split.labels)
    result = evaluate(
        split.truth, split.detections, *sizes, EvaluateSettings(**settings), image_ids=split.image_order
    )
    return result.as_json(split.labels), split


def agrees(what, ours, reference, tolerance):
    difference = np.abs(np.subtract(ours, reference)).max()
    shown = np.round(ours if np.size(ours) < 4 else np.mean(ours), 6)
    print(f"{what:<44}{shown!s:<30} off by {difference:.1e}, allowed {tolerance:.0e}")
    return difference <= tolerance


def devkit(data, scratch):
    with tarfile.open(data / "metrics/voc2007_test_yolov2.tar.xz") as archive:
        archive.extractall(scratch, filter="data")
    published = json.loads((scratch / "author_ap_voc07_11pt.json").read_text())
    ours = score(scratch / "Annotations", scratch / "detections", protocol="voc07")[0]["labels"]
    names = [path.stem.rpartition("_")[2] for path in (scratch / "detections").iterdir()]
    yield agrees(f"YOLOv2, {len(names)} APs", [ours[n] for n in names], [published[n] for n in names], 1e-4)


def worked_example(data):
    def read(folder):
        tables = []
        for path in sorted((data / "metrics/worked_example" / folder).iterdir()):
            rows = np.array([line.split()[1:] for line in path.read_text().splitlines() if line], float)
            corner, sides = rows[:, -4:-2], rows[:, -2:] + 1
            tables.append(Boxes.of(np.hstack([corner, corner + sides]), score=rows[:, :-4].sum(axis=1)))
        return Boxes.join(tables, number_images=True)

    for protocol, published in (("voc12", 0.2456), ("voc07", 0.2684)):
        settings = EvaluateSettings(protocol=protocol, iou=0.3)
        ours = evaluate(read("groundtruths"), read("detections"), 7, 1, settings).mean
        yield agrees(f"Padilla's example, {protocol}", ours, published, 1e-4)


def pedestrians(data):
    sets = {
        "campus": ("test.json", None, 40, [0.442, 0.567, 0.666]),
        # The reference counted seven true boxes that one file repeats.
        "inria": (
            "annotations",
            str(data / "inria/test.txt"),
            0,
            np.array([0.645, 0.754, 0.854]) * 301 / 294,
        ),
    }
    for name, (truth, subset, height, reference) in sets.items():
        files = data / name / truth, data / name / "hog_test.csv"
        ours = score(*files, subset, protocol="fppi", min_height=height)[0]
        yield agrees(f"HOG on {name}, fppi", [ours[f"at_{r}"] for r in (0.1, 0.5, 2)], reference, 5e-4)


def write_coco(truth, detections, n_images, labels, scratch):
    """Difficult objects become crowds, and ids do not follow the names' order."""
    ids = np.random.default_rng(0).permutation(n_images).tolist()

    def records(boxes):
        sides = np.hstack([boxes.box[:, :2], boxes.box[:, 2:] - boxes.box[:, :2]]).round(2).tolist()
        rows = zip(boxes.image.tolist(), boxes.label.tolist(), sides, strict=True)
        return [{"image_id": ids[image], "category_id": label + 1, "bbox": box} for image, label, box in rows]

    annotations = [
        {**row, "id": n + 1, "area": row["bbox"][2] * row["bbox"][3], "iscrowd": int(truth.flag[n] > 0)}
        for n, row in enumerate(records(truth))
    ]
    data_set = {
        "info": {},
        "images": [{"id": i, "file_name": f"{n:06}.jpg"} for n, i in enumerate(ids)],
        "categories": [{"id": n + 1, "name": name} for n, name in enumerate(labels)],
        "annotations": annotations,
    }
    scores = detections.score.round(4).tolist()
    results = [{**row, "score": s} for row, s in zip(records(detections), scores, strict=True)]
    (scratch / "truth.json").write_text(json.dumps(data_set))
    (scratch / "results.json").write_text(json.dumps(results))
    return str(scratch / "truth.json"), str(scratch / "results.json")


def peer(reader, evaluator, truth, results):
    with contextlib.redirect_stdout(io.StringIO()):
        coco = reader(truth)
        run = evaluator(coco, coco.loadRes(results), "bbox")
        run.evaluate()
        run.accumulate()
    precision = run.eval["precision"][:, :, :, 0, -1]
    return [precision.mean(), precision[0].mean(), *precision.mean(axis=(0, 1))]


def timed(function, *arguments, **keywords):
    start = time.process_time()
    return function(*arguments, **keywords), time.process_time() - start


def detr(data, scratch, total):
    voc = data / "voc2007"
    files = voc / "Annotations", voc / "detections/detr_val.csv", str(voc / "ImageSets/Main/val.txt")
    ours, split = score(*files, protocol="voc07")
    yield agrees("DETR on voc2007 val, voc07", ours["mean"], 0.7926, 5e-5)
    n, boxes = len(split.images), split.detections
    interval, seconds = timed(
        gain_interval, split.truth, boxes[boxes.score > 0.02], boxes, n, len(split.labels), EvaluateSettings()
    )
    print(f"A paired coco interval there: {seconds:.1f} s, {np.round(interval.mean, 4)}")

    copies = -(-total // len(boxes))
    truth, boxes = (Boxes.join([side] * copies) for side in (split.truth, boxes))
    for side in (truth, boxes):
        side.image[:] += np.repeat(np.arange(copies, dtype=np.int32) * n, len(side) // copies)
    files = write_coco(truth, boxes[:total], n * copies, split.labels, scratch)
    (ours, _), seconds = timed(score, *files)
    reference, peer_seconds = timed(peer, COCO, COCOeval, *files)
    values = [ours["mean"], ours["ap50"], *ours["labels"].values()]
    yield agrees("pycocotools: AP, AP50 and each label's AP", values, reference, 1e-6)
    print(f"{total:,} detections, with reading: ctxdask {seconds:.2f} s of CPU")
    print(f"  pycocotools {peer_seconds:.1f} s, {peer_seconds / seconds:.1f} times as long (target: 10)")
    yield peer_seconds >= 10 * seconds
    if importlib.util.find_spec("faster_coco_eval"):
        import faster_coco_eval as faster

        peer_seconds = timed(peer, faster.COCO, faster.COCOeval_faster, *files)[1]
        print(f"  faster-coco-eval {peer_seconds:.1f} s, {peer_seconds / seconds:.1f} times as long")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--detections", type=int, default=500_000)
    arguments = parser.parse_args()
    data = arguments.data
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        met = [*devkit(data, scratch), *worked_example(data), *pedestrians(data)]
        met += detr(data, scratch, arguments.detections)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
