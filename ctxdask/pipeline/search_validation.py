"""The search's accuracy on the training images: each half is searched by a model fitted on the other."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ctxdask.core.boxes import Boxes, Flag
from ctxdask.core.fitted import Step, run_steps
from ctxdask.core.random import hash_order
from ctxdask.core.scene import TrainingSet
from ctxdask.execution.runner import GraphStage
from ctxdask.metrics.comparison import Comparison, Scorer
from ctxdask.metrics.folds import deal, example_units
from ctxdask.metrics.settings import EvaluateSettings
from ctxdask.pipeline.curves import write_comparison
from ctxdask.pipeline.evaluate import figures
from ctxdask.pipeline.sample import Sample
from ctxdask.pipeline.searchers import search_scenes, searcher_of
from ctxdask.store.group import BlockManifest, Group, fingerprint
from ctxdask.store.schema import FOUND

_VERSION = 2
_FEWEST_IMAGES, _MOST_IMAGES = 10, 1000  # to be searched

_Split = tuple[np.ndarray, np.ndarray, np.ndarray]


def _split(training: TrainingSet) -> _Split:
    """Each image's unit and half, and whether it is searched: none is if a half has no object."""
    examples = training.examples
    first = example_units(examples).first
    order = hash_order((example.scene.name for example in examples), training.seed, "half")
    half, searched = deal(first, order, 2), np.zeros(len(examples), bool)
    complete = [n for n in order if examples[n].complete][:_MOST_IMAGES]
    has_object = np.array([(example.truth.flag == Flag.COUNTED).any() for example in examples])
    searched[complete] = len(complete) >= _FEWEST_IMAGES and len(set(half[has_object])) == 2
    return first, half, searched


def _search_half(
    steps: Sequence[Step], per_image: int | None, held: int, training: TrainingSet, split: _Split
) -> Boxes:
    _, half, searched = split
    images = np.flatnonzero(searched & (half == held))
    if not len(images):
        return Boxes.of()
    others = tuple(training.examples[n] for n in np.flatnonzero(half != held))
    searcher = searcher_of(run_steps(steps, replace(training, examples=others)))
    found = search_scenes(searcher, [training.examples[n].scene for n in images], per_image)[0]
    return replace(found, image=images[found.image].astype(np.int32))


def _write(
    target: Group, key: str, rule: EvaluateSettings, training: TrainingSet, split: _Split, *found: Boxes
) -> BlockManifest:
    (first, _, searched), result = split, Comparison()
    if searched.any():
        truth = Boxes.join([example.truth for example in training.examples], number_images=True)
        scorer = Scorer(truth[searched[truth.image]], training.labels, rule, searched, first, training.seed)
        result = scorer.compare(Boxes.join(found), None, calibrated=False)
    return write_comparison(target, key, result)


def validation_stage(
    sample: Sample, steps: Sequence[Step], key: str, rule: EvaluateSettings, per_image: int | None
) -> GraphStage:
    """`steps` fit the search on the `sample`, or on any part of it."""
    key = fingerprint(_VERSION, key)

    def graph(target: Group) -> list[Step]:
        halves = [
            Step(f"half-{h}", partial(_search_half, steps, per_image, h), ("sample", "split")) for h in (0, 1)
        ]
        write = Step(
            "evaluate", partial(_write, target, key, rule), ("sample", "split", *(s.key for s in halves))
        )
        return [*sample.steps(), Step("split", _split, ("sample",)), *halves, write]

    return GraphStage(sample.train.store, FOUND.metrics_group, key, graph, attributes=figures)
