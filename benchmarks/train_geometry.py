"""Train the geometry model that the package ships, and print its accuracy on held-out images.

    python benchmarks/train_geometry.py DATA

DATA/surfaces holds images/*.jpg and labels/*.png (0 sky, 1 ground, 2 vertical, 255 unknown) from the Stanford
Background data set of Gould, Fulton and Koller (ICCV 2009). A fifth of the images, chosen by a hash of their
names, is held out; the shipped weights never see them.
"""

import argparse
import warnings
from pathlib import Path

import cv2
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from ctxdask.core.random import hash_order, keyed_rng
from ctxdask.maps import geometry
from ctxdask.maps.thumbnail import Thumbnail, resized

CLASSES = np.array([1, 2, 0])  # the data's numbers for ground, vertical and sky
VIEWS_PER_IMAGE = 8
CELLS_PER_VIEW = 200


def read(path: Path) -> tuple[np.ndarray, np.ndarray]:
    labels = cv2.imread(str(path.parent.parent / "labels" / f"{path.stem}.png"), cv2.IMREAD_GRAYSCALE)
    return cv2.imread(str(path), cv2.IMREAD_COLOR_RGB), labels


def varied(rgb: np.ndarray, labels: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A random crop, flip and exposure, so that the model leans less on one way of framing."""
    top, bottom, left, right = (random.uniform(0, 0.15, 4) * np.repeat(labels.shape, 2)).astype(int)
    crop = np.s_[top : labels.shape[0] - bottom, left : labels.shape[1] - right]
    flip = np.s_[:, :: random.choice([1, -1])]
    exposed = 255 * (rgb[crop][flip] / 255) ** random.uniform(0.8, 1.25) * random.uniform(0.95, 1.05, 3)
    return np.ascontiguousarray(exposed.clip(0, 255), np.uint8), np.ascontiguousarray(labels[crop][flip])


def training_cells(paths: list[Path]) -> tuple[np.ndarray, np.ndarray]:
    features, classes = [], []
    for path in paths:
        random, original = keyed_rng(0, "views", path.stem), read(path)
        for view in range(VIEWS_PER_IMAGE):
            rgb, labels = varied(*original, random) if view else original
            cells = geometry.cell_features(Thumbnail(rgb))
            labels = cv2.resize(labels, cells.shape[:0:-1], interpolation=cv2.INTER_NEAREST_EXACT).ravel()
            chosen = random.permutation(np.flatnonzero(labels < 3))[:CELLS_PER_VIEW]
            features.append(cells.reshape(len(cells), -1).T[chosen])
            classes.append(np.argsort(CLASSES)[labels[chosen]])
    return np.concatenate(features), np.concatenate(classes)


def train(features: np.ndarray, classes: np.ndarray) -> dict[str, np.ndarray]:
    mean, spread = features.mean(axis=0), features.std(axis=0)
    network = MLPClassifier((96, 32), alpha=0.3, batch_size=1024, learning_rate_init=2e-3, max_iter=8)
    with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):
        network.set_params(random_state=0).fit((features - mean) / spread, classes)
    weights, biases = network.coefs_, network.intercepts_
    weights[0] = weights[0] / spread[:, None]
    biases[0] = biases[0] - mean @ weights[0]
    return {f"weights{i}": np.ascontiguousarray(w.T, np.float32) for i, w in enumerate(weights)} | {
        f"bias{i}": bias.astype(np.float32) for i, bias in enumerate(biases)
    }


def pixel_accuracy(paths: list[Path], weights: dict[str, np.ndarray]) -> float:
    """The share of labelled pixels that are right, at the images' own resolution."""
    right = labelled = 0
    for rgb, labels in map(read, paths):
        layout = resized(geometry.classify(Thumbnail(rgb), weights), labels.shape)
        right += np.count_nonzero(CLASSES[layout.argmax(axis=2)] == labels)
        labelled += np.count_nonzero(labels < 3)
    return right / labelled


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--output", type=Path, default=Path(geometry.__file__).parent / geometry.WEIGHTS_FILE)
    arguments = parser.parse_args()
    paths = sorted((arguments.data / "surfaces" / "images").glob("*.jpg"))
    paths = [paths[i] for i in hash_order((path.stem for path in paths), 0, "held out")]
    held_out, training = paths[: len(paths) // 5], paths[len(paths) // 5 :]
    weights = train(*training_cells(training))
    np.savez(arguments.output, **weights)
    print(f"Trained on {len(training)} images; wrote {arguments.output.stat().st_size} bytes")
    print(f"Pixels right in {len(held_out)} held-out images: {pixel_accuracy(held_out, weights):.1%}")


if __name__ == "__main__":
    main()
