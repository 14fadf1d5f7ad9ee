"""The SIFT codebook and the PCA of deep features. They stay as first fitted until their settings change."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ctxdask.core.boxes import Flag
from ctxdask.core.errors import ImageError, InputError
from ctxdask.core.fitted import Step
from ctxdask.core.seeds import shuffled
from ctxdask.features import index
from ctxdask.formats.images import image_size
from ctxdask.fs import Location
from ctxdask.stages.image_files import image_files, process_files, read_files
from ctxdask.stages.imaging import Sampling
from ctxdask.stages.inventory import Collection
from ctxdask.stages.models import StoredModel, model_attributes
from ctxdask.stages.plan import Plan
from ctxdask.stages.runner import Runner, WholeStage
from ctxdask.stages.sandbox import Sandbox
from ctxdask.store.group import Group, Mark, fingerprint
from ctxdask.store.models import write_model

_IMAGES_PER_TASK = 16
_IMAGES_MEASURED = 200


def _suitable_cells(features: str, train: Collection, seed: int) -> int:
    split = train.part.split
    assert split.truth is not None
    truth = split.truth[split.truth.flag == Flag.COUNTED]
    labelled = np.unique(truth.image)
    places = labelled[shuffled((split.images.names[p] for p in labelled), seed, "cells")[:_IMAGES_MEASURED]]
    relative = [np.empty((0, 4))]
    for place, file in zip(places, image_files(train, places.tolist()), strict=True):
        (content,) = read_files(Location(str(split.folder)), [file])
        try:
            if isinstance(content, bytes):
                relative.append(truth.box[truth.image == place] / max(image_size(content)))
        except ImageError:
            continue  # the pass over pixels records it
    return index.suitable_cells(features, np.concatenate(relative))


def _fit(group: Group, key: str, spec: index.IndexSpec, seed: int, *batches: list) -> Mark:
    results = [result for batch in batches for _, result in batch]
    samples = [result for result in results if not isinstance(result, ImageError)]
    if not samples:
        raise InputError(f"None of {len(results)} sampled [train] images could be used: {results[0]}")
    return write_model(group, key, index.fit_vocabulary(spec, np.concatenate(samples), seed), {})


def fit_vocabulary(
    runner: Runner, plan: Plan, features: str, collections: Sequence[Collection], sandbox: Sandbox
) -> StoredModel:
    """Fit on a sample of the first collection, topped up from the next if it is small."""
    settings = plan.search_settings
    # The search's grid is the one grid, unless it is made of other features than these.
    cells = settings.cells if settings.features == features else None
    own: dict[str, Any] = {"words": settings.words} if features == "sift" else {"network": settings.network}
    key = fingerprint(index.VERSION, features, cells, own, plan.seed)
    store = plan.output.store("model")

    def graph() -> list[Step]:
        chosen = cells or _suitable_cells(features, collections[0], plan.seed)
        spec = index.IndexSpec(features, chosen, **own)
        steps: list[Step] = []
        wanted = index.SAMPLE_IMAGES[features]
        for collection in collections:
            split = collection.part.split
            files = image_files(
                collection, sorted(shuffled(split.images.names, plan.seed, "vocabulary")[:wanted])
            )
            wanted -= len(files)
            sample = partial(process_files, sandbox, Sampling(spec, plan.seed), Location(str(split.folder)))
            for start in range(0, len(files), _IMAGES_PER_TASK):
                steps.append(
                    Step(
                        f"descriptors-{len(steps)}", partial(sample, files[start : start + _IMAGES_PER_TASK])
                    )
                )
        fit = partial(_fit, store.group(features), key, spec, plan.seed)
        return [*steps, Step("vocabulary", fit, tuple(step.key for step in steps))]

    (mark,) = runner.run_whole(
        f"{features} vocabulary", [WholeStage(store, features, key, graph, model_attributes)]
    )
    return StoredModel.of(store.group(features), mark)
