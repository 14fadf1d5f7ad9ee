"""The labelled sets on which the deep search is trained and measured, and their features."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.scene import Example, Scene
from ctxdask.features import FeatureEncoder, pretrained_vocabulary
from ctxdask.fewshot.cells import CELL_LAYER, TOKEN_LAYER
from ctxdask.fewshot.summary import SUMMARY_LAYER, summarise
from ctxdask.formats.images import decode_image
from ctxdask.formats.split import Split, load_split

UNSEEN = ("bird", "bus", "cow", "motorbike", "sofa")  # no image of these trains the shipped network
PARTS = {
    "voc2007": ("train", "val"),
    "aquarium": ("train", "valid"),
    "blood": ("train", "test"),
    "campus": ("train", "test"),
}


def read_part(data: Path, name: str, part: str) -> Split:
    folder = data / name
    if name == "aquarium":
        return load_split(str(folder / part / "images"), truth=[str(folder / part / "labels")])
    if name == "campus":
        return load_split(str(folder / "images"), truth=[str(folder / f"{part}.json")])
    listed = folder / "ImageSets" / "Main" / f"{part}.txt"
    return load_split(str(folder / "JPEGImages"), truth=[str(folder / "Annotations")], subset=str(listed))


def read_picture(split: Split, position: int) -> np.ndarray:
    return decode_image(Path(split.folder, split.images.paths[position]).read_bytes())


def truth_of(split: Split, position: int) -> Boxes:
    truth = split.truth[split.truth.image == position]
    return replace(truth, image=np.zeros_like(truth.image))


def load_examples(split: Split, folder: Path) -> list[Example]:
    """Every image at the default grid. Features that `folder` lacks are computed, and saved there."""
    folder.mkdir(parents=True, exist_ok=True)
    encoder, examples = FeatureEncoder(pretrained_vocabulary()), []
    for position, name in enumerate(split.images.names):
        if not (path := folder / f"{name}.npz").exists():
            rgb = read_picture(split, position)
            np.savez(path, **encoder.encode([rgb])[0], width=rgb.shape[1], height=rgb.shape[0])
        with np.load(path) as saved:
            cells, token = saved[CELL_LAYER], saved[TOKEN_LAYER]
            layers = {CELL_LAYER: cells, TOKEN_LAYER: token, SUMMARY_LAYER: summarise(cells, token)}
            scene = Scene(name, int(saved["width"]), int(saved["height"]), layers)
        examples.append(Example(scene, truth_of(split, position), Boxes.of()))
    return examples
