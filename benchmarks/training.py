"""How training grows with labels and boxes, on voc2007 images: python benchmarks/training.py DATA"""

import multiprocessing
import resource
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from harness import CLASSICAL, Bench, parse_arguments, plan_of, print_table, split_of
from threadpoolctl import threadpool_limits

from ctxdask.core.boxes import Boxes, boxes_of_image
from ctxdask.core.fitted import run_steps
from ctxdask.core.random import hash_order, keyed_rng
from ctxdask.core.scene import Example, Scene, TrainingSet
from ctxdask.features import FeatureSpec, fit_vocabulary
from ctxdask.localize import training as search_training
from ctxdask.pipeline.extract.extractor import DescriptorSampler, Extractor
from ctxdask.pipeline.plan import Plan
from ctxdask.rescoring import training as rescore_training

IMAGES = 300
METHODS = {"rescore": rescore_training, "search": search_training}


def sample_of(plan: Plan) -> TrainingSet:
    assert plan.rescore is not None
    split, spec = split_of(plan, "train"), FeatureSpec()
    places = sorted(hash_order(split.images.names, plan.seed, "benchmark")[:IMAGES])
    files = [(split.images.names[p], Path(split.folder, split.images.paths[p]).read_bytes()) for p in places]
    vocabulary = fit_vocabulary(
        spec, np.concatenate(DescriptorSampler(spec, plan.seed)(files[:50])), plan.seed
    )
    extractor, examples = Extractor(plan.rescore.layers, (vocabulary,)), []
    for place, file in zip(places, files, strict=True):
        (seen,) = extractor([file])
        boxes = (boxes_of_image(table, place) for table in (split.truth, split.detections))
        examples.append(Example(Scene(file[0], seen.width, seen.height, seen.layers), *boxes))
    return TrainingSet(tuple(examples), plan.labels, plan.seed)


def with_split_labels(training: TrainingSet, ways: int) -> TrainingSet:
    """Each image draws which of its `ways` parts each label stands for there."""
    examples = []
    for each in training.examples:
        part = keyed_rng(training.seed, each.scene.name).integers(ways, size=len(training.labels), dtype="i4")
        truth, found = (
            replace(b, label=b.label * ways + part[b.label]) for b in (each.truth, each.detections)
        )
        examples.append(Example(each.scene, truth, found))
    labels = tuple(f"{label} {part}" for label in training.labels for part in range(ways))
    return replace(training, examples=tuple(examples), labels=labels)


def with_copied_boxes(training: TrainingSet, copies: int) -> TrainingSet:
    """Each copy moves an image's truth and detections alike, by up to a quarter of its sides."""
    examples = []
    for each in training.examples:
        shares = keyed_rng(training.seed, each.scene.name).uniform(-0.25, 0.25, (copies - 1, 2))
        shifts = [0, *np.tile(shares * (each.scene.width, each.scene.height), 2)]
        truth, found = (
            Boxes.join([replace(boxes, box=boxes.box + shift) for shift in shifts])
            for boxes in (each.truth, each.detections)
        )
        examples.append(Example(each.scene, truth, found))
    return replace(training, examples=tuple(examples))


def cost(case: tuple) -> list[str]:
    """The processor time of one training, and the peak memory of the process that does it."""
    method, settings, rule, training = case
    start = time.process_time()
    run_steps(METHODS[method].training_steps(settings, rule, training.labels), training)
    seconds, kilobytes = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    truth, found = (sum(len(getattr(e, kind)) for e in training.examples) for kind in ("truth", "detections"))
    return [
        method,
        str(len(training.labels)),
        f"{truth:,}",
        f"{found:,}",
        f"{seconds:.1f}",
        str(kilobytes >> 10),
    ]


def main() -> None:
    arguments = parse_arguments(__doc__, list(METHODS))
    plan = plan_of(Bench(arguments.data, arguments.work).job("voc2007-rescore", **CLASSICAL))
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        usual = sample_of(plan)
        sets = usual, with_split_labels(usual, 4), with_copied_boxes(usual, 10)
        methods = [(method, plan.jobs[method], plan.rule) for method in arguments.only]
        for method in methods:  # compile before forking
            cost((*method, replace(usual, examples=usual.examples[:5])))
        with multiprocessing.get_context("fork").Pool(arguments.workers, maxtasksperchild=1) as pool:
            rows = pool.imap(cost, [(*method, training) for method in methods for training in sets])
            header = ["Method", "Labels", "Objects", "Detections", "Seconds", "Peak MB"]
            print_table(f"Training on {IMAGES} images, on one core", header, rows)


if __name__ == "__main__":
    main()
