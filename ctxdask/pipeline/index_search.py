"""One query of an index, on this machine's threads: learning, and opening images by their ceilings."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.fitted import Fitted
from ctxdask.core.scene import TrainingSet
from ctxdask.fewshot.model import Searcher
from ctxdask.fewshot.summary import SUMMARY_LAYER
from ctxdask.fewshot.top_k import top_boxes
from ctxdask.fewshot.training import training_steps
from ctxdask.pipeline.choice import represent_collection
from ctxdask.pipeline.examples import SEARCH_LAYERS, Query
from ctxdask.pipeline.index_reader import IndexReader

_IMAGES_PER_CALL = 16


def learn(reader: IndexReader, query: Query, pool: Executor) -> Fitted:
    """The model that a job would fit on these examples."""
    own = represent_collection(np.array([example.complete for example in query.examples]))
    steps = training_steps(
        None, None, query.labels, reader.index.encoder.load(), None if own else reader.background
    )
    training = TrainingSet(tuple(query.examples), query.labels)
    results: dict[str, Any] = {}
    for step in steps:  # a step waits only for earlier ones, so the pool cannot deadlock
        inputs = [results[key] for key in step.dependencies]
        results[step.key] = pool.submit(
            lambda run, inputs: run(training, *(i.result() for i in inputs)), step.run, inputs
        )
    return results[steps[-1].key].result()


def best_boxes(
    reader: IndexReader, searcher: Searcher, query: Query, labels: Sequence[int], positions: np.ndarray,
    top: int, per_image: int, exhaustive: bool, pool: Executor,
) -> tuple[Boxes, int]:  # fmt: skip
    """The `top` boxes of each of `labels` in the images at `positions`, and how many of those were opened."""
    ceilings = np.full((len(reader.names), len(query.labels)), -np.inf)

    def bound(some: np.ndarray) -> None:
        ceilings[some[:, None], labels] = searcher.ceilings(reader.summaries(some))[:, labels]

    list(pool.map(bound, reader.by_block(positions)))

    def open_images(images: np.ndarray, wanted: np.ndarray) -> Boxes:
        def search(some: np.ndarray) -> Boxes:
            tables = []
            for position, scene in zip(some.tolist(), reader.scenes(some, SEARCH_LAYERS), strict=True):
                judged = query.judged.get(position) or query.judged_by_summary.get(
                    scene.layers[SUMMARY_LAYER].tobytes()
                )
                own = np.flatnonzero(wanted[np.searchsorted(images, position)])
                found = searcher.detect(scene, own, per_image, judged)
                tables.append(replace(found, image=found.image + position))
            return Boxes.join(tables)

        size = min(_IMAGES_PER_CALL, len(images) // 8 + 1)
        pieces = [some[n : n + size] for some in reader.by_block(images) for n in range(0, len(some), size)]
        return Boxes.join(list(pool.map(search, pieces)))

    return top_boxes(ceilings, open_images, top, exhaustive=exhaustive)
