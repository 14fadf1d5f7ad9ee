"""The top 100 of 10,000 stored images on one core, by both methods: python benchmarks/collection.py DATA"""

from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
from harness import Bench, on_cluster, parse_arguments, print_table, seconds_each
from threadpoolctl import threadpool_limits

import ctxdask
from ctxdask.core.scene import Scene
from ctxdask.execution.cluster import local_client
from ctxdask.localize.top_k import best_boxes, weight_map
from ctxdask.pipeline.models import finished_models
from ctxdask.pipeline.query import output_at
from ctxdask.pipeline.search import load_searcher
from ctxdask.store.output import Output
from ctxdask.store.ragged import read_layer

IMAGES = 10_000
ONE_LABEL = {"labels": ["car"]}
MODELS = {
    "20 labels": {},
    "1 label": ONE_LABEL,
    '1 label, `weights = "none"`': {**ONE_LABEL, "search__weights": "none"},
    "1 label, the paper's preset": {**ONE_LABEL, "search__preset": "paper"},
}


def write_crops(photos: Path, folder: Path) -> None:
    """Distinct seeded crops of 70 to 100% of each side."""
    folder.mkdir(exist_ok=True)
    sources = sorted(photos.glob("*.jpg"))
    for number in range(IMAGES):
        if not (path := folder / f"{number:05}.jpg").exists():
            random, photo = np.random.default_rng(number), cv2.imread(str(sources[number % len(sources)]))
            sides = (random.uniform(0.7, 1, 2) * photo.shape[:2]).astype(int)
            y, x = random.integers(photo.shape[:2] - sides + 1)
            cv2.imwrite(str(path), photo[y : y + sides[0], x : x + sides[1]])


def stored_scenes(output: Output, block: int) -> list[Scene]:
    group = output.store("apply").group("words")
    slots = range(group.required_manifest(block).shape("rows")[0])
    return [Scene("", 1, 1, {"words": words}) for words in read_layer(group, block, slots)]


def ratio_at_final_thresholds(output: Output) -> float:
    """On two blocks, with reading. It stands for one queue over the whole collection, the best for "ess"."""
    model = finished_models(output.store("model"))["search"]
    floors = ctxdask.table(output.folder.url, "found").groupby("label").score.min()[model.about["labels"]]
    search = partial(load_searcher(model).search, per_image=3, top=100, floors=floors.to_numpy())

    def seconds(method: str) -> float:
        return seconds_each(lambda block: search(stored_scenes(output, block), method=method), range(2))

    with threadpool_limits(1):
        return seconds("ess") / seconds("auto")


def discarded_with_and_without_global(output: Output) -> str:
    """The share of 512 images that the threshold of their top 5 discards, as the model is and with G = 0."""
    searcher = load_searcher(finished_models(output.store("model"))["search"])
    prepared = [
        searcher.scorer.prepare(scene) for block in range(2) for scene in stored_scenes(output, block)
    ]
    shares = []
    for row, theta in enumerate(searcher.fitted["theta"].tolist()):
        whole = [weight_map(searcher.scorer.score_maps(each, row).rounded(), theta) for each in prepared]
        for maps in (whole, [each._replace(offset=0.0) for each in whole]):
            floor = best_boxes(maps, 3, 5).found[-1][0]
            shares.append(best_boxes(maps, 3, 5, floor).n_pruned / len(maps))
    return f"{np.mean(shares[::2]):.0%}, {np.mean(shares[1::2]):.0%}"


def race(bench: Bench, one_core: Bench, title: str, job: dict[str, Any]) -> list[str]:
    job = job | {
        "apply": {"images": str(bench.work / "crops")},
        "output": "collection",
        "search__features": "sift",
    }
    bench.run("voc2007-search", **job, search__top=1)  # indexes and trains, on every core
    one_core.run("voc2007-search", **job, search__top=2)  # loads the model and the compiled code
    output = output_at(bench.work / "collection")
    seconds, discarded, found = [], [], []
    for method in ("auto", "ess"):
        work = one_core.run("voc2007-search", **job, search__method=method)["search"]["work"]
        seconds.append(output.read_journal()["seconds"]["searching"])
        discarded.append(f"{work.get('discarded', 0) / work['pairs']:.0%}")
        found.append(ctxdask.table(output.folder.url, "found"))
    pd.testing.assert_frame_equal(*found, check_exact=True)
    manifests = output.store("apply").group("words").manifests().values()
    read = sum(size for each in manifests for size, _ in each.objects.values())
    times = [f"{each:.1f}" for each in (*seconds, seconds[1] / seconds[0], ratio_at_final_thresholds(output))]
    return [
        title,
        *times,
        ", ".join(discarded),
        discarded_with_and_without_global(output),
        f"{read / 1e6:.0f}",
    ]


def discarded_by_histogram(folder: Path) -> float:
    """The share of images that a stored word histogram would rule out unread, for the paper's linear score.

    With no word's place known, each word may count in the box, in the ring, or not at all.
    """
    output, bounds = output_at(folder), []
    searcher = load_searcher(finished_models(output.store("model"))["search"])
    best_use = np.maximum(searcher.fitted["cell_weights"][0].max(axis=0), 0)
    for block in range(4):
        for scene in stored_scenes(output, block):
            gains = searcher.features.project(scene, best_use[None]).sum()
            bounds.append(gains + searcher.scorer.score_maps(searcher.scorer.prepare(scene), 0).offset)
    return float(np.mean(np.array(bounds) < ctxdask.table(folder, "found").score.min()))


def main() -> None:
    arguments = parse_arguments(__doc__)
    write_crops(arguments.data / "voc2007/JPEGImages", arguments.work / "crops")
    with on_cluster(arguments) as bench, local_client(1) as client:
        one_core = Bench(bench.data, bench.work, client)
        client.run(ctxdask.best_box, [[1.0]], [[1.0]], method="ess")
        rows = (race(bench, one_core, title, job) for title, job in MODELS.items())
        header = [
            "",
            "auto, s",
            "ess, s",
            "Times as fast",
            "Told the thresholds",
            "Never swept: auto, ess",
            "With and without G",
            "MB read",
        ]
        print_table(f"The top 100 of {IMAGES:,} images", header, rows)
    share = discarded_by_histogram(arguments.work / "collection")
    print(f"\nA word histogram's bound would discard {share:.1%} of the images for the paper's preset.")


if __name__ == "__main__":
    main()
