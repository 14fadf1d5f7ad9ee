"""The deep search's accuracy, and the images that it opens: python benchmarks/fewshot.py DATA

Features are computed once and kept in the work folder. With them, a whole run takes about ten minutes.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
from fewshot_baselines import SOURCES, by_source, cosine_search
from fewshot_data import PARTS, UNSEEN, load_examples, read_part
from harness import parse_arguments, points, print_table
from scipy import stats

from ctxdask.core.boxes import Boxes, Flag
from ctxdask.core.fitted import Fitted, run_steps
from ctxdask.core.random import keyed_rng
from ctxdask.core.scene import Example, TrainingSet
from ctxdask.features import pretrained_vocabulary
from ctxdask.fewshot.background import SAMPLE_SUMMARIES, fit_background
from ctxdask.fewshot.model import Searcher
from ctxdask.fewshot.parameters import label_model, to_parameters
from ctxdask.fewshot.summary import summary_of
from ctxdask.fewshot.top_k import top_boxes
from ctxdask.fewshot.training import training_steps
from ctxdask.metrics.calibration import calibration
from ctxdask.metrics.evaluation import evaluate
from ctxdask.metrics.matching import match
from ctxdask.metrics.settings import EvaluateSettings

DRAWS, ROUND_DRAWS, ROUNDS, VERDICTS = 5, 2, 3, 30
FEW_SETS = "voc2007", "aquarium", "blood"
PROJECTION = pretrained_vocabulary()


class Collection:
    """Images to search, with their truth."""

    def __init__(self, examples: Sequence[Example], rule: EvaluateSettings) -> None:
        self.examples, self.rule = examples, rule
        self.scenes = [example.scene for example in examples]
        self.truth = Boxes.join([example.truth for example in examples], number_images=True)
        self.summaries = np.stack([summary_of(scene) for scene in self.scenes])

    @cached_property
    def background(self) -> Fitted:
        sample = keyed_rng(0, "sample").permutation(len(self.scenes))[:SAMPLE_SUMMARIES]
        return fit_background(PROJECTION, self.scenes, self.summaries[sample])

    def fit(self, examples: Sequence[Example], labels: Sequence[str]) -> Fitted:
        steps = training_steps(None, self.rule, labels, PROJECTION, self.background)
        return run_steps(steps, TrainingSet(tuple(examples), tuple(labels)))

    def search_all(self, searcher: Searcher) -> tuple[Boxes, Boxes]:
        """Every image's boxes; and the same, scored as they would be without the ceiling."""
        weights = np.zeros((searcher.fitted.info["labels"], searcher.fitted["weights"].shape[1]))
        weights[searcher.fitted.info["trained"]] = searcher.fitted["weights"]
        tables, free = [], []
        for scene in self.scenes:
            boxes, _, cues = searcher.explain(scene)
            tables.append(boxes)
            free.append((cues * weights[boxes.label]).sum(axis=1))
        found = Boxes.join(tables, number_images=True)
        return found, replace(found, score=np.concatenate(free))

    def top(
        self, searcher: Searcher, count: int, label: int, judged: Boxes | None = None
    ) -> tuple[Boxes, int]:
        """A label's best boxes, and how many images were opened."""

        def open_images(images: np.ndarray, _: np.ndarray) -> Boxes:
            tables = [
                searcher.detect(self.scenes[n], [label], judged=judged and judged[judged.image == n])
                for n in images
            ]
            found = Boxes.join(tables, number_images=True)
            return replace(found, image=images[found.image])

        ceilings = searcher.ceilings(self.summaries)
        ceilings[:, np.arange(ceilings.shape[1]) != label] = -np.inf
        return top_boxes(ceilings, open_images, count)

    def judge(self, found: Boxes, labels: Sequence[int]) -> np.ndarray:
        """The mean AP, and share of the top ten that is right, of queries that are for these labels."""
        scores = []
        for query, label in enumerate(labels):
            own = found[found.label == query]
            own = replace(own, label=np.full_like(own.label, label))[own.ranking()]
            outcomes = match(self.truth, own[:100], self.rule)
            values = evaluate(self.truth, own, len(self.scenes), self.truth.label.max() + 1, self.rule).labels
            scores.append((values[label], outcomes[outcomes >= 0][:10].mean()))
        return np.mean(scores, axis=0)


class Set:
    """A data set's training part, evaluation part, and both as one collection."""

    def __init__(self, data: Path, work: Path, name: str) -> None:
        self.name = name
        self.rule = EvaluateSettings(protocol="voc07", min_height=40 if name == "campus" else 0)
        splits = [read_part(data, name, part) for part in PARTS[name]]
        self.labels = splits[0].labels
        self.train, self.test = (
            Collection(load_examples(split, work / "features" / f"{name}-{part}"), self.rule)
            for split, part in zip(splits, PARTS[name], strict=True)
        )
        self.both = Collection([*self.train.examples, *self.test.examples], self.rule)
        self.searched = [n for n, label in enumerate(self.labels) if name != "voc2007" or label in UNSEEN]

    def draw(self, label: int, count: int, draw: int) -> Boxes:
        truth = self.train.truth
        rows = np.flatnonzero((truth.label == label) & (truth.flag == Flag.COUNTED))
        return truth[keyed_rng(draw, self.name, label, count).permutation(rows)[:count]]

    def examples(self, boxes: Boxes) -> list[Example]:
        """Training images that are labelled with these boxes only."""
        return [
            Example(self.train.scenes[n], boxes[boxes.image == n], Boxes.of(), complete=False)
            for n in np.unique(boxes.image)
        ]


def side_by_side(models: Sequence[Fitted]) -> Searcher:
    """One searcher for every label of separately trained models, so that each image is prepared once."""
    rows = [label_model(model, row) for model in models for row in range(len(model.info["trained"]))]
    info = {**models[0].info, "labels": len(rows), "trained": list(range(len(rows)))}
    return Searcher(Fitted({**models[0].parameters, **to_parameters(rows, None)}, info))


def few_boxes(data: Set) -> Iterator[list[str]]:
    labels = data.searched * DRAWS
    for count in (1, 10):
        drawn = [[data.draw(label, count, draw) for label in data.searched] for draw in range(DRAWS)]
        queries = [data.examples(boxes) for draw in drawn for boxes in draw]
        models = [data.test.fit(examples, data.labels) for examples in queries]
        found, free = data.test.search_all(side_by_side(models))
        ours, plain = (data.test.judge(b, labels) for b in (found, cosine_search(queries, data.test.scenes)))
        opened = [
            data.both.top(Searcher(data.both.fit(examples, data.labels)), 10, label)[1]
            for examples, label in zip(queries, labels, strict=True)
        ]
        shares = *ours, data.test.judge(free, labels)[0], *plain, np.mean(opened) / len(data.both.scenes)
        yield [data.name, str(count), *map(points, shares)]
    if data.name != "voc2007":
        models = [data.test.fit(data.examples(Boxes.join(draw)), data.labels) for draw in drawn]
        found, free = data.test.search_all(side_by_side(models))
        shares = *data.test.judge(found, labels), data.test.judge(free, labels)[0]
        yield [data.name, "10 of every label together", *map(points, shares), "", "", ""]


def rounds(data: Set) -> Iterator[list[str]]:
    first, last = [], []
    for draw in range(ROUND_DRAWS):
        for label in data.searched:
            known = data.draw(label, 1, draw)
            first.append(data.test.fit(data.examples(known), data.labels))
            for _ in range(ROUNDS):
                searcher = Searcher(data.train.fit(data.examples(known), data.labels))
                found = data.train.top(searcher, VERDICTS, label, known)[0]
                flags = np.array([Flag.REJECTED, Flag.COUNTED, Flag.IGNORED], np.uint8)
                verdicts = flags[match(data.train.truth, found, data.rule)]
                known = Boxes.join([known, replace(found, flag=verdicts)])
            last.append(data.test.fit(data.examples(known), data.labels))
    before, after = (
        data.test.judge(data.test.search_all(side_by_side(models))[0], data.searched * ROUND_DRAWS)[0]
        for models in (first, last)
    )
    yield [data.name, points(before), points(after), f"{100 * (after - before):+.1f}"]


def all_boxes(data: Set) -> Iterator[list[str]]:
    start = time.process_time()
    fitted = data.both.fit(data.train.examples, data.labels)
    seconds, searcher, test = time.process_time() - start, Searcher(fitted), data.test
    found, free = test.search_all(searcher)
    coco = data.rule.model_copy(update={"protocol": "coco"})
    shares = [
        evaluate(test.truth, boxes, len(test.scenes), len(data.labels), rule).mean
        for boxes, rule in ((found, data.rule), (found, coco), (free, data.rule))
    ]
    opened = np.mean([data.both.top(searcher, 10, label)[1] for label in fitted.info["trained"]])
    error = (
        calibration(found.score, match(test.truth, found, data.rule)).error if searcher.calibrated else None
    )
    shares.append(opened / len(data.both.scenes))
    yield [data.name, *map(points, shares), f"{error:.3f}" if error else "not calibrated", f"{seconds:.0f}"]


def sources(data: Set) -> Iterator[list[str]]:
    """On a sample of the training part, since this chose a default."""
    for count in (1, 10):
        values = []
        for draw, label in product(range(DRAWS), data.searched):
            boxes, truth = data.draw(label, count, draw), data.train.truth
            images = keyed_rng(draw, "sources").permutation(len(data.train.scenes))
            images = images[~np.isin(images, boxes.image)]
            holds = np.isin(images, truth.image[truth.label == label])
            chosen = [*images[holds][:40], *images[~holds][:20]]
            sample = Collection([data.train.examples[n] for n in chosen], data.rule)
            searcher = Searcher(data.train.fit(data.examples(boxes), data.labels))
            tables = zip(*(by_source(searcher, scene, label) for scene in sample.scenes), strict=True)
            joined = [Boxes.join(each, number_images=True) for each in tables]
            values.append([sample.judge(replace(each, label=0 * each.label), [label])[0] for each in joined])
        gains = 100 * (np.array(values)[:, -1] - np.array(values)[:, 0])
        reach = stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains)
        gain = f"{gains.mean():+.1f} ({gains.mean() - reach:+.1f} to {gains.mean() + reach:+.1f})"
        yield [data.name, str(count), *map(points, np.mean(values, axis=0)), gain]


TABLES = {
    "few": (
        few_boxes, FEW_SETS, "From a few boxes",
        ["Boxes", "AP", "Top ten right", "AP without the ceiling", "Cosine's AP", "Its top ten", "% opened"],
    ),
    "all": (
        all_boxes, tuple(PARTS), "From all of the training part",
        ["voc07", "coco", "voc07 without the ceiling", "% opened", "Calibration error", "Training seconds"],
    ),
    "rounds": (rounds, FEW_SETS, "From one box and verdicts", ["AP before", "After", "Gain"]),
    "sources": (sources, FEW_SETS, "AP by the source of proposals", ["Boxes", *SOURCES, "Gain"]),
}  # fmt: skip


def main() -> None:
    arguments = parse_arguments(__doc__, list(TABLES))
    needed = {name for table in arguments.only for name in TABLES[table][1]}
    sets = {name: Set(arguments.data, arguments.work, name) for name in needed}
    for table in arguments.only:
        measure, names, title, header = TABLES[table]
        print_table(title, ["Set", *header], (row for name in names for row in measure(sets[name])))


if __name__ == "__main__":
    main()
