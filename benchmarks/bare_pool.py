"""A job's own functions in a bare process pool that stores nothing: the floor for a whole job's time."""

import multiprocessing
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import split_of

from ctxdask.core.boxes import Boxes, boxes_of_image
from ctxdask.core.fitted import Fitted, Step
from ctxdask.core.random import hash_order
from ctxdask.core.scene import Example, Scene, TrainingSet
from ctxdask.features import registry
from ctxdask.formats.split import Split
from ctxdask.localize import training as search_training
from ctxdask.localize.model import ExactSearcher
from ctxdask.pipeline.extract.extractor import DescriptorSampler, Extractor
from ctxdask.pipeline.plan import Plan
from ctxdask.pipeline.searchers import search_scenes
from ctxdask.rescoring import training as rescore_training
from ctxdask.rescoring.model import Rescorer, rescore_every_box

BATCH = 32
shared: dict[str, Any] = {}  # forked processes inherit it, so nothing large is sent to them


def _pool(workers: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(workers, multiprocessing.get_context("fork"))


def _work_on(split: str, places: list[int]) -> Any:
    images: Split = shared[split]
    paths = [Path(str(images.folder), images.images.paths[place]) for place in places]
    return shared["work"]([(path.stem, path.read_bytes()) for path in paths])


def _over_images(workers: int, work: Any, split: str, places: list[int]) -> list[Any]:
    shared["work"] = work
    batches = [places[start : start + BATCH] for start in range(0, len(places), BATCH)]
    with _pool(workers) as pool:
        return [result for batch in pool.map(partial(_work_on, split), batches) for result in batch]


def _step(step: Step, *upstream: Any) -> Any:
    return step.run(shared["training"], *upstream)


def _train(workers: int, plans: list[list[Step]]) -> list[Fitted]:
    waiting = [(job, step) for job, steps in enumerate(plans) for step in steps]
    running: dict[Future, tuple[int, str]] = {}
    results: dict[tuple[int, str], Any] = {}
    with _pool(workers) as pool:
        while waiting or running:
            for job, step in [
                (j, s) for j, s in waiting if all((j, need) in results for need in s.dependencies)
            ]:
                waiting.remove((job, step))
                running[pool.submit(_step, step, *(results[job, need] for need in step.dependencies))] = (
                    job,
                    step.key,
                )
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                results[running.pop(future)] = future.result()
    return [results[job, steps[-1].key] for job, steps in enumerate(plans)]


def _scenes(names: list[str], seen: list[Any]) -> list[Scene]:
    return [Scene(name, each.width, each.height, each.layers) for name, each in zip(names, seen, strict=True)]


def _apply(start: int) -> tuple[list[np.ndarray], Boxes]:
    names = shared["apply"].images.names[start : start + BATCH]
    scenes = _scenes(names, _work_on("apply", list(range(start, start + len(names)))))
    detections = (boxes_of_image(shared["apply"].detections, start + n) for n in range(len(scenes)))
    scores = [
        rescore_every_box(shared["rescorer"], *pair)[0] for pair in zip(scenes, detections, strict=True)
    ]
    return scores, search_scenes(shared["searcher"], scenes, shared["per_image"])[0]


def run_bare(plan: Plan, cells: int, workers: int) -> np.ndarray:
    """Do both jobs, and return the rescored scores, best first."""
    assert plan.rescore is not None
    assert plan.search is not None
    shared.update({name: split_of(plan, name) for name in plan.parts}, per_image=plan.search.per_image)
    train = shared["train"]
    spec = registry.FeatureSpec("sift", cells, plan.search.words)
    sampled = sorted(hash_order(train.images.names, plan.seed, "vocabulary")[: registry.SIFT.sample_images])
    samples = np.concatenate(_over_images(workers, DescriptorSampler(spec, plan.seed), "train", sampled))
    vocabularies = (registry.fit_vocabulary(spec, samples, plan.seed),)
    extractor = Extractor(plan.rescore.layers, vocabularies, signature=True)
    seen = _over_images(workers, extractor, "train", list(range(len(train.images))))
    examples = (
        Example(scene, boxes_of_image(train.truth, place), boxes_of_image(train.detections, place))
        for place, scene in enumerate(_scenes(train.images.names, seen))
    )
    shared["training"] = TrainingSet(tuple(examples), plan.labels, plan.seed)
    trainings = ((rescore_training, plan.rescore), (search_training, plan.search))
    fitted = _train(
        workers, [module.training_steps(own, plan.rule, plan.labels) for module, own in trainings]
    )
    rescorer = Rescorer(fitted[0])
    extractor = Extractor(tuple(rescorer.layers), vocabularies)
    shared.update(work=extractor, rescorer=rescorer, searcher=ExactSearcher(fitted[1]))
    with _pool(workers) as pool:
        results = list(pool.map(_apply, range(0, len(shared["apply"].images), BATCH)))
    return np.sort(np.concatenate([scores for batch, _ in results for scores in batch]))[::-1]
