"""Fit the projection that ships for the default network: python benchmarks/train_projection.py VOC_FOLDER

It is the PCA of 200 photographs and 200 generated images. The photographs are from the `train` part of
PASCAL VOC 2007 (Everingham et al.), without the labels that the search's benchmarks hold out.
"""

import sys
from itertools import chain
from pathlib import Path

import numpy as np
from defusedxml import ElementTree

from ctxdask.core.random import keyed_rng
from ctxdask.features.dead_leaves import dead_leaves
from ctxdask.features.dinov2.network import load_network
from ctxdask.features.dinov2.weights import DEFAULT_NETWORK, network_identity
from ctxdask.features.projection import SHIPPED, fit_projection, patch_features
from ctxdask.formats.images import decode_image
from ctxdask.simulate.images import simulate

HELD_OUT = {"bird", "bus", "cow", "motorbike", "sofa"}
PHOTOGRAPHS, DEAD_LEAVES, SCENES, CELLS = 200, 160, 40, 28


def main(voc: Path) -> None:
    def labels(name: str) -> set[str]:
        return {tag.text for tag in ElementTree.parse(voc / f"Annotations/{name}.xml").findall("object/name")}

    rng = keyed_rng(0, "shipped projection")
    names = [n for n in (voc / "ImageSets/Main/train.txt").read_text().split() if not labels(n) & HELD_OUT]
    chosen = rng.permutation(names)[:PHOTOGRAPHS]
    images = chain(
        (decode_image((voc / f"JPEGImages/{name}.jpg").read_bytes()) for name in chosen),
        (dead_leaves(rng) for _ in range(DEAD_LEAVES)),
        (simulate(str(n)).rgb for n in range(SCENES)),
    )
    fitted = fit_projection(patch_features(load_network(DEFAULT_NETWORK), images, CELLS))
    np.savez(SHIPPED, identity=network_identity(DEFAULT_NETWORK), mean=fitted["mean"], axes=fitted["axes"])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
