"""Each image's cost on one core, beside its peers: python benchmarks/one_image.py DATA"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from harness import CLASSICAL, on_cluster, parse_arguments, print_table, seconds_each
from threadpoolctl import threadpool_limits

import ctxdask
from ctxdask.core.boxes import CORNERS
from ctxdask.core.fitted import Fitted
from ctxdask.core.scene import grid_shape
from ctxdask.features import FeatureEncoder
from ctxdask.features.grid import resized
from ctxdask.features.sift import CELL_PIXELS
from ctxdask.formats.images import decode_image
from ctxdask.fs import Location
from ctxdask.pipeline.models import finished_models, open_model_store

IMAGES, SLOW_IMAGES = 30, 4
LARGE = (4000, 3000)


def opencv_words(vocabulary: Fitted) -> Callable[[np.ndarray], object]:
    """RootSIFT at the same cells and scales by OpenCV, and the nearest of all the words by matrix product.

    It gets every easy saving: shrunken images with small keypoints, which are made once, and products in
    blocks that fit the cache. It makes no colour words.
    """
    sift, centres = cv2.SIFT.create(), vocabulary["centres"]
    with_offsets = np.column_stack([centres, -(centres**2).sum(axis=1) / 2]).T.copy()

    @cache
    def keypoints(shape: tuple[int, int], pixels: int) -> list[cv2.KeyPoint]:
        places = (np.indices(shape).reshape(2, -1).T + 0.5) * pixels
        return [cv2.KeyPoint(x, y, 16 / 6, 0) for y, x in places.tolist()]

    def words(rgb: np.ndarray) -> object:
        shape, grey = (
            grid_shape(*rgb.shape[:2], vocabulary.info["cells"]),
            cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY),
        )
        scales = []
        for pixels in CELL_PIXELS:
            grey = resized(grey, shape, pixels)
            scales.append(sift.compute(grey, keypoints(shape, pixels))[1])
        found = np.concatenate(scales)
        roots = np.sqrt(found / np.maximum(found.sum(axis=1, keepdims=True), 1))
        roots = np.column_stack([roots, np.ones(len(roots), np.float32)])
        return [(block @ with_offsets).argmax(axis=1) for block in np.array_split(roots, 8)]

    return words


def beside_peers(vocabulary: Fitted, photos: Sequence[np.ndarray]) -> Iterator[list[str]]:
    def row(name: str, items: Sequence, *functions: Callable) -> list[str]:
        ours, peer = (1e3 * seconds_each(function, items) for function in functions)
        return [name, f"{ours:.1f}", f"{peer:.1f}", f"{peer / ours:.1f}"]

    encoder = FeatureEncoder(vocabulary)
    yield row(
        "SIFT words, beside OpenCV", photos[:10], lambda rgb: encoder.encode([rgb]), opencv_words(vocabulary)
    )


def by_kind(
    model: ctxdask.Model, files: Sequence[bytes], tables: Sequence[pd.DataFrame]
) -> Iterator[list[str]]:
    def row(name: str, jpegs: Sequence[bytes], found: Sequence[pd.DataFrame]) -> list[str]:
        photos = list(map(decode_image, jpegs))
        inputs = [
            (rgb, t[CORNERS].to_numpy() * np.tile(rgb.shape[1::-1], 2), t.score.to_numpy(), list(t.label))
            for rgb, t in zip(photos, found, strict=False)
        ]
        works = (decode_image, jpegs), (lambda each: model.rescore(*each), inputs), (model.search, photos)
        boxes = np.mean([len(each[1]) for each in inputs])
        return [name, f"{boxes:,.0f}", *(f"{1e3 * seconds_each(*work):.1f}" for work in works)]

    def at_size(size: tuple[int, int], count: int) -> list[bytes]:
        scaled = (cv2.resize(decode_image(file)[..., ::-1], size) for file in files[:count])
        return [cv2.imencode(".jpg", bgr)[1].tobytes() for bgr in scaled]

    yield row("64x48", at_size((64, 48), IMAGES), [table[:10] for table in tables])
    yield row("VOC, with DETR's boxes", files, tables)
    yield row("VOC, crowded", files, [pd.concat(tables)[:1000]] * IMAGES)
    yield row("12 megapixels", at_size(LARGE, SLOW_IMAGES), tables)


def read_sample(voc: Path) -> tuple[list[bytes], list[pd.DataFrame]]:
    """Some JPEGs, and their detections with corners as shares of the image's sides."""
    by_image = pd.read_csv(voc / "detections/detr_val.csv", dtype={"image": str}).groupby("image")
    files, tables = [], []
    for name, table in list(by_image)[:IMAGES]:
        files.append((voc / f"JPEGImages/{name}.jpg").read_bytes())
        shares = table[CORNERS] / np.tile(decode_image(files[-1]).shape[1::-1], 2)
        tables.append(table.assign(**shares))
    return files, tables


def main() -> None:
    arguments = parse_arguments(__doc__)
    path = arguments.work / "workers-2/model.zarr"
    if not path.exists():
        with on_cluster(arguments) as bench:
            bench.run("voc2007-rescore", output="workers-2", **CLASSICAL)
    vocabulary = finished_models(open_model_store(Location(str(path))))["sift"].load()
    files, tables = read_sample(arguments.data / "voc2007")
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        header = ["Image", "Boxes", "Decoding", "`model.rescore`", "`model.search`, 20 labels"]
        print_table("Milliseconds an image", header, by_kind(ctxdask.load_model(path), files, tables))
        rows = beside_peers(vocabulary, list(map(decode_image, files)))
        print_table("Indexing a VOC image, in milliseconds", ["", "ctxdask", "Peer", "Times as fast"], rows)


if __name__ == "__main__":
    main()
