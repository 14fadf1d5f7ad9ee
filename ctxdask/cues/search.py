"""Whether the search sees an object of this label here, and with the same edges."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ctxdask.context.pooling import grid_means
from ctxdask.context.sampling import sides
from ctxdask.core.boxes import Boxes, Flag, areas, pairwise_iou
from ctxdask.core.fitted import Fitted, Parameter
from ctxdask.core.random import hash_order
from ctxdask.core.scene import Example, Scene
from ctxdask.cues.base import Cue, Model, TrainingImage, View
from ctxdask.cues.box_classifier import BoxSamples, fit_classifier, in_cells, sample_boxes
from ctxdask.fewshot.background import SAMPLE_SCENES, Background, fit_background
from ctxdask.fewshot.candidates import Image, Proposals, describe_boxes
from ctxdask.fewshot.cells import TOKEN_LAYER, normalise, pool_rings
from ctxdask.fewshot.evidence import Evidence, fit_evidence
from ctxdask.fewshot.linear import fit_ridge
from ctxdask.fewshot.network import NETWORK
from ctxdask.fewshot.proposals import iou_table, vote
from ctxdask.learners.kernel_ridge import kernel_matrix

_EVIDENCE_IMAGES = 160, 80  # with the label, and without
_FEWEST_SEARCHED, _MOST_SEARCHED, _PLAUSIBLE = 2, 8, 0.08  # labels in an image
_PROPOSALS = 60
_LEAST_MATCH = 0.05  # of a box that the search offers
_THETA = 0.3
_UNSEEN = -5.8, -5.8, -3.5, -1.1, 0, 0  # a box's qualities where the network sees nothing
_NETWORK_COLUMNS, _EDGE_COLUMNS = 14, 5
TRUST = slice(-3, None)  # the columns of the network's confidence, and of its agreement with the box
OUTWARDS = np.array([-1, -1, 1, 1])


class Opinion(NamedTuple):
    """What the search makes of an image. Its rows are the detections, and then the search's own boxes."""

    found: Boxes
    columns: np.ndarray
    moves: (
        np.ndarray
    )  # (rows, 4, 2): each edge's outward move to the cells' vote, and to the nearest found box
    edges: np.ndarray  # (rows, 4, 3): its expected error, and how like the label the cells on each side are


class _Study(NamedTuple):
    examples: list[Example]  # in a random order
    order: np.ndarray  # their positions in the training set
    background: Background
    samples: BoxSamples
    present: np.ndarray  # (examples, labels)


class SearchCue(Cue[_Study]):
    """The deep search's box network, run for the labels that are plausible in the image, and a classifier of
    boxes for all labels. The score is the classifier's, for the box's label.
    """

    def study(self, examples: Sequence[TrainingImage], seed: int) -> _Study:
        assert self.options.projection is not None
        order = np.array(hash_order((x.view.scene.name for x in examples), seed, "search cue"))
        plain = [_as_example(examples[position]) for position in order]
        scenes = [example.scene for example in plain[:SAMPLE_SCENES]]
        background = Background(fit_background(self.options.projection, scenes))
        present = np.zeros((len(plain), self.n_labels), bool)
        for row, example in zip(present, plain, strict=True):
            row[example.truth.label[example.truth.flag == Flag.COUNTED]] = True
        samples = sample_boxes(examples, self.n_labels, background, seed)
        return _Study(plain, order, background, samples, present)

    def fit(self, statistics: _Study, images: np.ndarray) -> dict[str, Parameter]:
        background, used = statistics.background, np.flatnonzero(images[statistics.order])
        examples, present = [statistics.examples[n] for n in used], statistics.present[used]
        anchors, coefficients = fit_classifier(statistics.samples, images)
        trained = np.flatnonzero(present.any(axis=0))
        evidence = [_fit_label(examples, present[:, label], label, background) for label in trained.tolist()]
        tokens = np.array([_token(example.scene) for example in statistics.examples])
        presence = np.zeros((tokens.shape[1] + 1, self.n_labels))
        if len(used):
            presence = fit_ridge(tokens[used], present.astype(np.float32), 0.5 / len(used))
        parameters = {name: background.fitted.parameters[name] for name in Background.KEPT} | {
            "anchors": Parameter(("anchor", "box_axis"), anchors, "boxes that the classifier compares with"),
            "coefficients": Parameter(("anchor", "label"), coefficients, "each anchor's weight"),
            "presence": Parameter(("token_term", "label"), presence, "a linear model of the class token"),
            "trained": Parameter(("trained",), trained, "the labels that have an object to learn from"),
        }
        for name, *values in zip(Evidence._fields, *evidence, strict=True) if evidence else ():
            dims = ("trained", *(f"{name}_{axis}" for axis in range(values[0].ndim)))
            parameters[name] = Parameter(dims, np.array(values), f"the box network's input: {name}")
        return parameters

    def columns(self, model: Model, view: View) -> np.ndarray:
        return self.opinion(model, view).columns[: len(view.detections)]

    def opinion(self, model: Model, view: View) -> Opinion:
        """Examine the detections, of which there may be none, and search the image."""
        scene, detections = view.scene, view.detections
        kept = {name: Parameter((), model[name], "") for name in Background.KEPT}
        image = Image(scene, Background(Fitted(kept, {"box_network": NETWORK})))
        presence = _token(scene) @ model["presence"][:-1] + model["presence"][-1]
        searched = {}
        for row in _plausible(view, presence, model["trained"]):
            evidence = Evidence(*(model[name][row] for name in Evidence._fields))
            searched[int(model["trained"][row])] = evidence, image.propose(evidence, _PROPOSALS)
        found = Boxes.join([_offered(image, label, each) for label, (_, each) in searched.items()])

        every = Boxes.join([detections, found])
        boxes, is_found = in_cells(scene, every.box), np.arange(len(every)) >= len(detections)
        vectors = describe_boxes(image.stored, boxes, image.background)
        scores = kernel_matrix(vectors, model["anchors"]) @ model["coefficients"]
        own = scores[np.arange(len(every)), every.label]
        scores[np.arange(len(every)), every.label] = 0
        rival, best = scores.max(axis=1), np.zeros(self.n_labels)
        np.maximum.at(best, every.label, own)
        network = np.zeros((len(every), _NETWORK_COLUMNS))
        edges = np.zeros((len(every), 4, _EDGE_COLUMNS), np.float32)
        for label, (evidence, proposals) in searched.items():
            if len(rows := np.flatnonzero(every.label == label)):
                network[rows], edges[rows] = _examine(
                    image, evidence, proposals, boxes[rows], own[rows], is_found[rows]
                )
        likely = presence[every.label]
        columns = np.column_stack([
            own.clip(0, 1), _log(own), rival, _log(rival), best[every.label], own - best[every.label],
            likely, _log(likely), network,
        ])  # fmt: skip
        return Opinion(found, columns.astype(np.float32), edges[..., :2], edges[..., 2:])


def _as_example(example: TrainingImage) -> Example:
    scene, truth = example.view.scene, example.truth
    return Example(scene, truth[areas(in_cells(scene, truth.box)) > 0], Boxes.of(), example.complete)


def _token(scene: Scene) -> np.ndarray:
    return normalise(scene.layers[TOKEN_LAYER].astype(np.float32).ravel())


def _log(values: np.ndarray) -> np.ndarray:
    return np.arcsinh(20 * values) / 2


def _fit_label(
    examples: Sequence[Example], holds: np.ndarray, label: int, background: Background
) -> Evidence:
    lacks = ~holds & np.array([example.complete for example in examples])
    chosen = np.r_[np.flatnonzero(holds)[: _EVIDENCE_IMAGES[0]], np.flatnonzero(lacks)[: _EVIDENCE_IMAGES[1]]]
    return fit_evidence([examples[n] for n in chosen], label, background.cells, background.region_cells)


def _plausible(view: View, presence: np.ndarray, trained: np.ndarray) -> np.ndarray:
    """The positions in `trained` of the labels that the detector or the class token makes likeliest."""
    detected = np.zeros(len(presence))
    np.maximum.at(detected, view.detections.label, view.probability)
    chance = (detected + presence.clip(0, 1))[trained] / 2
    count = np.clip(np.count_nonzero(chance > _PLAUSIBLE), _FEWEST_SEARCHED, _MOST_SEARCHED)
    return np.sort(np.argsort(-chance, kind="stable")[:count])


def _offered(image: Image, label: int, proposals: Proposals) -> Boxes:
    match = np.exp(proposals.qualities(proposals.box)[:, 0])
    pixels = image.in_pixels(proposals.box)
    return Boxes.of(pixels, label, match)[(match >= _LEAST_MATCH) & (areas(pixels) > 0)]


def outward_moves(boxes: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """How far each of (n, 4) edges lies inside its target's, as a share of the box's side."""
    return (targets - boxes) * OUTWARDS / np.tile(sides(boxes), 2)


def _examine(
    image: Image, evidence: Evidence, proposals: Proposals, boxes: np.ndarray, own: np.ndarray,
    is_found: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """The network's columns and edge columns for one label's boxes, in cells."""
    voters, qualities = proposals.voters, proposals.qualities(boxes)
    voted = vote(boxes, voters)
    overlaps = np.column_stack([np.full(len(boxes), 0.2), pairwise_iou(boxes, boxes[is_found])])
    nearest = np.append(-1, np.flatnonzero(is_found))[overlaps.argmax(axis=1)]
    near = nearest >= 0
    agreement = near * overlaps.max(axis=1)
    weights = np.maximum(iou_table(boxes, voters.box) - 0.4, 0) ** 2 * voters.fit
    errors = np.log((weights @ voters.error + 3e-5) / (weights.sum(axis=1, keepdims=True) + 1e-4) * 10)
    moves = outward_moves(boxes, voted), near[:, None] * outward_moves(boxes, boxes[nearest])
    cosines = image.cosines(evidence)
    inside, beyond = (_strip_means(cosines, boxes, reach) for reach in (-0.15, 0.15))
    columns = np.column_stack([
        np.ones(len(boxes)), qualities - _UNSEEN, pool_rings(cosines, boxes, _THETA),
        np.sqrt(abs(moves[0]).mean(axis=1)), near * own[nearest], near * np.exp(qualities[nearest, 0]),
        np.exp(qualities[:, :2]), agreement,
    ])  # fmt: skip
    return columns, np.dstack([*np.clip(moves, -1, 1), errors - 1.1, 5 * inside, 5 * beyond])


def _strip_means(values: np.ndarray, boxes: np.ndarray, reach: float) -> np.ndarray:
    """(n, 4) means of a map in a strip along each edge: outside it, or inside for a negative `reach`."""
    strips = np.repeat(boxes[:, None], 4, axis=1)
    moved = boxes + reach * np.tile(sides(boxes), 2) * OUTWARDS
    for edge in range(4):
        strips[:, edge, edge % 2] = np.minimum(boxes[:, edge], moved[:, edge])
        strips[:, edge, edge % 2 + 2] = np.maximum(boxes[:, edge], moved[:, edge])
    lines = 0, 1
    return grid_means(values, values.shape[1::-1], strips.reshape(-1, 4), lines, lines).reshape(-1, 4)


CUE = SearchCue
