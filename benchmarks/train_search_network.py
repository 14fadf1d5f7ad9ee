"""Train the deep search's shipped weights: python benchmarks/train_search_network.py DATA

They see only the `train` part of PASCAL VOC 2007 (Everingham, Van Gool, Williams, Winn and Zisserman), less
every image that holds one of five labels, and scenes generated from those images and from `ctxdask.simulate`.
It takes about half an hour of one core with bfloat16. Give new weights a new `NETWORK` name.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from fewshot_crowds import CELLS, FAMILY, Picture, cut_out, family, mosaic
from fewshot_data import UNSEEN, load_examples, read_part, read_picture
from fewshot_episodes import Collection, Item, batches, draw_query
from fewshot_network import Network, export, loss_terms
from harness import parse_arguments
from torch.nn import functional

from ctxdask.core.boxes import Boxes, Flag, areas, intersections
from ctxdask.core.random import keyed_rng
from ctxdask.core.scene import Example, Scene
from ctxdask.features import FeatureEncoder, pretrained_vocabulary
from ctxdask.fewshot.cells import CELL_LAYER, cells_per_pixel, pool_boxes
from ctxdask.fewshot.network import WEIGHTS, unprojection

COARSE_CELLS, FAMILIES = 26, 700
COUNTS = [1] * 70 + [2, 3, 5, 10, 10] * 12 + [30, 31, 60, 100, 151] * 4  # of boxes, in a label's queries
PROJECTION = pretrained_vocabulary()


def encode(name: str, picture: Picture, cells: int) -> Example:
    rgb, truth = picture
    layers = FeatureEncoder(PROJECTION).encode([rgb], cells)[0]
    return Example(Scene(name, rgb.shape[1], rgb.shape[0], layers), truth, Boxes.of())


def mirror(rgb: np.ndarray, truth: Boxes) -> Picture:
    return rgb[:, ::-1].copy(), replace(
        truth, box=truth.box[:, [2, 1, 0, 3]] * ([-1, 1] * 2) + [rgb.shape[1], 0] * 2
    )


def cut_outs(pictures: Sequence[Picture]) -> list[list[np.ndarray]]:
    """For each label, up to 40 large objects that touch no other."""
    sprites = defaultdict(list)
    for rgb, truth in pictures:
        alone = intersections(truth.box, truth.box).sum(axis=1) < 1.15 * areas(truth.box)
        truth = truth[alone & (truth.flag == Flag.COUNTED) & (areas(truth.box) > 60**2)]
        for box, label in zip(truth.box, truth.label, strict=True):
            if len(sprites[label]) < 40 and (sprite := cut_out(rgb, box)) is not None:
                sprites[label].append(sprite)
    return [sprites[label] for label in sorted(sprites) if len(sprites[label]) >= 4]


def crowd_items(pictures: Sequence[Picture]) -> list[Item]:
    """A crowd is searched with evidence from the rest of its family. A few families make a collection."""
    photos, sprites, rng = [rgb for rgb, _ in pictures], cut_outs(pictures), keyed_rng(0, "pools")
    crowds = [
        encode(f"crowd-{number}-{n}", picture, CELLS)
        for number in range(FAMILIES)
        for n, picture in enumerate(family(keyed_rng(0, "crowd", number), photos, sprites))
    ]
    items = []
    while crowds:
        size = FAMILY * rng.choice([1, 1, 2, 4, 10])
        group, crowds = crowds[:size], crowds[size:]
        collection = Collection.of(PROJECTION, group)
        for n, example in enumerate(group):
            relatives = [other for other in group[n - n % FAMILY :][:FAMILY] if other is not example]
            queries = {}
            for label in range(4):
                counts = rng.choice([1, 1, 1, 2]), rng.choice([3, 5, 10, 10, 30])
                queries[label] = [draw_query(rng, relatives, label, count, collection) for count in counts]
            items.append(Item(example, collection, {label: q for label, q in queries.items() if all(q)}))
    return [item for item in items if item.queries]


def photo_items(fine: list[Example], coarse: list[Example], mosaics: list[Example]) -> list[list[Item]]:
    """All three are searched with evidence from the coarse photos and the mosaics."""
    rng, examples = keyed_rng(0, "pools"), coarse + mosaics
    collection = Collection.of(PROJECTION, examples)
    queries = {
        label: [
            draw_query(rng, examples if count % 2 else coarse, label, count, collection) for count in COUNTS
        ]
        for label in np.unique(np.concatenate([example.truth.label for example in coarse]))
    }
    larger = np.float32([0, 0, 0, np.log(PROJECTION.info["cells"] / COARSE_CELLS), 0, 0, 0])
    scaled = {
        label: [(evidence._replace(prior=evidence.prior + larger), sources) for evidence, sources in each]
        for label, each in queries.items()
    }
    pools = (fine, scaled), (coarse, queries), (mosaics, queries)
    return [[Item(example, collection, own) for example in pool] for pool, own in pools]


def within_labels(examples: Sequence[Example]) -> np.ndarray:
    """The covariance of the mean patch features of one label's boxes, averaged over labels."""
    pooled = defaultdict(list)
    for example in examples:
        scene, truth = example.scene, example.truth[example.truth.flag == Flag.COUNTED]
        means = pool_boxes(scene.layers[CELL_LAYER].astype(np.float32), truth.box * cells_per_pixel(scene))
        for label, mean in zip(truth.label, means @ unprojection(PROJECTION), strict=True):
            pooled[label].append(mean)
    return np.mean([np.cov(each, rowvar=False) for each in pooled.values()], axis=0)


def train(
    network: Network, pools: Sequence[Sequence[Item]], shares: Sequence[float], *, steps: int, rate: float,
    cells: int, decay: float, dropout: float, seed: int,
) -> None:  # fmt: skip
    """Muon for the hidden matrices and AdamW for the rest, at a rate that falls to 0."""
    matrices = [p for p in network.parameters() if p.dim() == 2 and min(p.shape) >= 48]
    rest = [p for p in network.parameters() if all(p is not other for other in [*matrices, network.generic])]
    groups = [{"params": rest}, {"params": [network.generic], "lr": rate / 6, "weight_decay": 0.3}]
    optimisers = (
        torch.optim.Muon(matrices, rate * 3, weight_decay=decay, momentum=0.9),
        torch.optim.AdamW(groups, rate / 2, (0.9, 0.98), weight_decay=0, fused=True),
    )
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(each, lambda n: min((n + 1) / 40, 1, 1.3 * (1 - n / steps)))
        for each in optimisers
    ]
    restore, totals = torch.from_numpy(unprojection(PROJECTION).copy()), torch.zeros(len(pools), 4)
    stream = batches(np.random.default_rng(seed), pools, shares, cells)
    for step in range(1, steps + 1):
        for pool, part in enumerate(next(stream)):
            stored, signs, label, *image, targets = map(torch.from_numpy, part)
            with torch.autocast("cpu", torch.bfloat16):
                kept = functional.dropout(torch.ones(len(stored), 1, 1, stored.shape[3]), dropout)
                generic = (stored * kept) @ (restore @ network.generic)
                generic = generic + 0.15 * torch.randn(len(signs), 1, 1, signs.shape[1])
                outputs = network(label, generic * signs[:, None, None], *image)
            terms = loss_terms(outputs, targets)
            (shares[pool] * terms @ torch.tensor([2, 0.15, 0.8, 0.5])).backward()
            totals[pool] += terms.detach()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 2.0)
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
        if step % 200 == 0:
            print(step, (totals / 200).double().numpy().round(3).tolist(), flush=True)
            totals.zero_()


def main() -> None:
    arguments = parse_arguments(__doc__)
    split = read_part(arguments.data, "voc2007", "train")
    examples = load_examples(split, arguments.work / "features" / "voc2007-train")
    unseen = [split.labels.index(label) for label in UNSEEN]
    allowed = [n for n, example in enumerate(examples) if not np.isin(example.truth.label, unseen).any()]
    pictures = [(read_picture(split, n), examples[n].truth) for n in allowed]
    photos = [examples[n] for n in allowed]
    mirrored = [encode(e.scene.name, mirror(*p), COARSE_CELLS) for e, p in zip(photos, pictures, strict=True)]
    fours = keyed_rng(0, "mosaics").permutation(len(pictures))[: len(pictures) // 4 * 4].reshape(-1, 4)
    mosaics = [encode(f"mosaic-{four[0]}", mosaic([pictures[n] for n in four]), CELLS) for four in fours]
    fine, coarse, small = photo_items(photos, mirrored, mosaics)
    small = small + crowd_items(pictures) + small

    torch.manual_seed(0)
    network = Network()
    train(
        network,
        [coarse, small],
        [0.5, 0.5],
        steps=4000,
        rate=0.006,
        cells=7000,
        decay=0.03,
        dropout=0,
        seed=0,
    )
    train(
        network, [fine, coarse, small], [0.38, 0.17, 0.45], steps=6500, rate=0.004, cells=10_000, decay=0.05,
        dropout=0.15, seed=1,
    )  # fmt: skip
    export(network, within_labels(mirrored + mosaics), WEIGHTS)


if __name__ == "__main__":
    main()
