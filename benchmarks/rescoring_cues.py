"""Cue selection against fixed sets of cues, on few training images. It is a part of rescoring.py."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from harness import Bench, plan_of, print_table, split_of
from rescoring_jobs import examples_of, indexed_job, scorer_of

from ctxdask.core.boxes import Boxes
from ctxdask.core.fitted import Fitted
from ctxdask.core.scene import Example, TrainingSet
from ctxdask.cues.registry import is_deep
from ctxdask.pipeline.plan import Plan
from ctxdask.rescoring import Rescorer, RescoreSettings, training_steps

ALL = RescoreSettings().cue_names
CUE_SETS = {
    "selected": None,
    "all": ALL,
    "deep": tuple(filter(is_deep, ALL)),
    "classical": tuple(name for name in ALL if not is_deep(name)),
    "overlap, shape": ("overlap", "shape"),
}
PROTOCOLS = "voc07", "coco"
SEEDS = 3


def models(plan: Plan, training: TrainingSet) -> Iterator[Fitted]:
    """One for each set of cues. A cue's own steps are the same in every set, so they run once."""
    results, projection = {}, plan.parts["train"].index.encoder.load()
    for cues in CUE_SETS.values():
        for step in training_steps(
            RescoreSettings(cues=cues, refine=False), plan.rule, plan.labels, projection
        ):
            if step.key not in results or not step.key.startswith(("cue-", "gain-")):
                results[step.key] = step.run(training, *(results[key] for key in step.dependencies))
        yield results["model"]


def gains(plan: Plan, training: TrainingSet, new: Sequence[Example]) -> np.ndarray:
    """(sets of cues, protocols) points."""
    rescorers, scores = list(map(Rescorer, models(plan, training))), []
    for example in new:
        detections = example.detections
        opinion = rescorers[0].opinion(rescorers[0].view(example.scene, detections[detections.ranking()]))
        scores.append([rescorer.rescore(example.scene, detections, opinion)[0] for rescorer in rescorers])
    before = Boxes.join([example.detections for example in new], number_images=True)
    tables = [before, *(replace(before, score=each) for each in np.hstack(scores))]
    values = np.array(
        [[scorer_of(plan, each).value(table)["mean"] for each in PROTOCOLS] for table in tables]
    )
    return 100 * (values[1:] - values[0])


def few_training_images(bench: Bench) -> None:
    def rows() -> Iterator[list[str]]:
        for name in ("DETR", "NanoDet"):
            plan = plan_of(indexed_job(bench, name))
            new, names = examples_of(plan, "apply"), split_of(plan, "train").images.names
            for count in (100, 500):
                found = []
                for seed in range(SEEDS):
                    chosen = np.random.default_rng(seed).choice(names, count, replace=False).tolist()
                    training = TrainingSet(tuple(examples_of(plan, "train", chosen)), plan.labels, seed)
                    found.append(gains(plan, training, new))
                yield [
                    name,
                    str(count),
                    *("{:+.1f}; {:+.1f}".format(*pair) for pair in np.mean(found, axis=0)),
                ]

    print_table("Mean points gained, as voc07; coco", ["Detector", "Images", *CUE_SETS], rows())
