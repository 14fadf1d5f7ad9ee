"""DINOv2's speed, and what 8 bits cost in AP: python benchmarks/deep_features.py DATA"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import psutil
from harness import Bench, on_cluster, parse_arguments, plan_of, points, print_table, split_of
from threadpoolctl import threadpool_limits

import ctxdask
from ctxdask.api.run import make_index
from ctxdask.core.boxes import Boxes
from ctxdask.core.scene import grid_shape
from ctxdask.features import (
    BACKBONES,
    CLS_TOKEN_LAYER,
    DEFAULT_NETWORK,
    PATCHES_LAYER,
    FeatureEncoder,
    pretrained_vocabulary,
)
from ctxdask.features.dinov2.network import load_network
from ctxdask.features.grid import resized
from ctxdask.features.projection import project
from ctxdask.formats.images import decode_image
from ctxdask.fs import Location
from ctxdask.metrics.evaluation import evaluate
from ctxdask.metrics.settings import EvaluateSettings
from ctxdask.pipeline.models import finished_models, open_model_store
from ctxdask.pipeline.searchers import search_scenes, searcher_of
from ctxdask.rescoring.model import rescore_every_box

IMAGES = 200  # of each part, for accuracy
PASSES = 5


def least_seconds(*functions: Callable[[], object]) -> np.ndarray:
    """Each one's least processor time. They take turns, so that a busy machine slows all alike."""
    times = np.empty((PASSES, len(functions)))
    for turn, which in np.ndindex(times.shape):
        start = time.process_time()
        functions[which]()
        times[turn, which] = time.process_time() - start
    return times.min(axis=0)


def transformers_loop(cells: int) -> Callable[[np.ndarray], object]:
    import torch
    from transformers import AutoModel

    torch.set_num_threads(1)
    network = AutoModel.from_pretrained(DEFAULT_NETWORK).eval()

    @torch.inference_mode()
    def embed(rgb: np.ndarray) -> object:
        pixels = resized(rgb, grid_shape(*rgb.shape[:2], cells), network.config.patch_size)
        return network(torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255)

    return embed


def speed(photo: np.ndarray) -> Iterator[Sequence[str]]:
    encoder, large = FeatureEncoder(pretrained_vocabulary()), cv2.resize(photo, (4000, 3000))
    at = {cells: partial(encoder.encode, [photo], cells) for cells in (28, encoder.spec.cells, 64)}
    peer = partial(transformers_loop(encoder.spec.cells), photo)
    coarse, default, fine, plain, huge = least_seconds(
        *at.values(), peer, partial(encoder.encode, [large], 128)
    )
    for name, first, second in [
        ("transformers in float32, over ours, at the default grid", plain, default),
        ("64 cells over 28", fine, coarse),
        ("12 megapixels at 128 cells, over 64 cells", huge, fine),
    ]:
        yield name, f"{1e3 * first:.0f} / {1e3 * second:.0f}", f"{first / second:.2f}"


def family_seconds() -> float:
    """The processor time of this process and all its descendants, living or ended."""
    return sum(sum(each.cpu_times()[:4]) for each in (psutil.Process(), *psutil.Process().children(True)))


def indexing(bench: Bench) -> Iterator[Sequence[str]]:
    """The whole of `ctxdask index` on a running cluster, less what a run on one image takes."""
    files = sorted((bench.data / "voc2007/JPEGImages").iterdir())

    def seconds(count: int, cells: int | None = None) -> float:
        with TemporaryDirectory(dir=bench.work) as folder:
            (images := Path(folder, "images")).mkdir()
            for file in files[:count]:
                (images / file.name).symlink_to(file)
            start = family_seconds()
            make_index(images, Path(folder, "index"), cells=cells, client=bench.client)
            return family_seconds() - start

    fixed = min(seconds(1), seconds(1))
    default, coarse, fine = (
        (seconds(n + 1, cells) - fixed) / n for n, cells in [(96, None), (48, 28), (48, 64)]
    )
    embed = transformers_loop(BACKBONES["dinov2"].cells)
    embed(decode_image(files[0].read_bytes()))
    start = time.process_time()
    for file in files[1:97:4]:
        embed(decode_image(file.read_bytes()))
    plain = (time.process_time() - start) / 24
    for name, first, second in [
        ("transformers in float32, over `index`", plain, default),
        ("64 cells over 28", fine, coarse),
    ]:
        yield name, f"{1e3 * first:.0f} / {1e3 * second:.0f}", f"{first / second:.2f}"
    yield "A run on one image", f"{1e3 * fixed:.0f}", ""


def accuracy(bench: Bench) -> Iterator[Sequence[str]]:
    """One model of each job, fitted on 8-bit features, and applied to both kinds."""
    job = {"output": "deep-features", "rescore__features": "dinov2", "search": {"features": "dinov2"}}
    for section, part in (("train", "train"), ("apply", "val")):
        names = (bench.data / f"voc2007/ImageSets/Main/{part}.txt").read_text().split()[:IMAGES]
        job[f"{section}__list"] = str(bench.work / f"deep-features-{part}.txt")
        (bench.work / f"deep-features-{part}.txt").write_text("\n".join(names))
    val = split_of(plan_of(bench.job("voc2007-rescore", **job)), "apply")
    del job["apply__list"]
    bench.run("voc2007-rescore", **job, apply=None)
    output = bench.work / "deep-features"
    model, stored = ctxdask.load_model(output), finished_models(open_model_store(Location(str(output))))
    val = val.with_labels(model.labels)
    searcher, fitted = searcher_of(stored["search"].load()), stored["dinov2"].load()
    results: dict[tuple[str, int], list[Boxes]] = {
        (j, k): [] for j in ("Rescoring", "Search") for k in (0, 1)
    }
    for image, name in enumerate(val.images.names):
        rgb = decode_image((bench.data / f"voc2007/JPEGImages/{name}.jpg").read_bytes())
        ((patches, token),) = load_network(DEFAULT_NETWORK, exact=True).embed([rgb], fitted.info["cells"])
        exact = {PATCHES_LAYER: project(fitted, patches, step=1), CLS_TOKEN_LAYER: token[None, None]}
        ours, boxes = model.scene(rgb), val.detections[val.detections.image == image]
        for kind, scene in enumerate([replace(ours, layers={**ours.layers, **exact}), ours]):
            scores = rescore_every_box(model.rescorer, scene, Boxes.of(boxes.box, boxes.label, boxes.score))[
                0
            ]
            found = search_scenes(searcher, [scene], None)[0]
            results["Rescoring", kind].append(replace(boxes, score=scores))
            results["Search", kind].append(replace(found, image=np.full(len(found), image)))
    for name in ("Rescoring", "Search"):
        for protocol in ("voc07", "voc12", "coco"):
            sizes = len(val.images), len(val.labels), EvaluateSettings(protocol=protocol)
            exact_ap, our_ap = (
                evaluate(val.truth, Boxes.join(results[name, k]), *sizes).mean for k in (0, 1)
            )
            yield name, protocol, points(exact_ap), points(our_ap), f"{100 * (our_ap - exact_ap):+.2f}"


def main() -> None:
    arguments = parse_arguments(__doc__, ["speed", "index", "accuracy"])
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        if "speed" in arguments.only:
            file = min((arguments.data / "voc2007/JPEGImages").iterdir())
            photo = cv2.resize(decode_image(file.read_bytes()), (500, 375))
            print_table("A 4:3 image on one core", ["", "Milliseconds", "Ratio"], speed(photo))
        if "index" in arguments.only:
            with on_cluster(arguments) as bench:
                print_table("Processor time for a VOC image", ["", "Milliseconds", "Ratio"], indexing(bench))
        if "accuracy" in arguments.only:
            with on_cluster(arguments) as bench:
                print_table(
                    "AP on voc2007", ["Job", "Protocol", "float32", "8 bits", "Change"], accuracy(bench)
                )


if __name__ == "__main__":
    main()
