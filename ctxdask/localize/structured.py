"""The default training: one network for all labels, then each label's own theta, tuning and calibration."""

from functools import partial

import numpy as np
from scipy import optimize

from ctxdask.core.boxes import Boxes
from ctxdask.core.random import keyed_rng
from ctxdask.core.scene import TrainingSet
from ctxdask.localize.box_loss import Candidates
from ctxdask.localize.calibration import probability
from ctxdask.localize.collection import best_boxes, weight_map
from ctxdask.localize.evidence import Evidence
from ctxdask.localize.lessons import Lesson, descend, lessons_of, view_inputs
from ctxdask.localize.network import RING, Network, Pass
from ctxdask.localize.regions import in_pixels
from ctxdask.localize.scoring import KERNELS, LabelModel, Plan
from ctxdask.localize.views import View, label_views
from ctxdask.metrics.matching import CORRECT, IGNORED, match

MOST_CELLS = 4e6  # in the images with a label that one step holds, at about 50 bytes each
SHARED_VISITS, SHARED_ROUNDS, SHARED_RATE = 12_000, 6, 0.02
LABEL_VISITS, LABEL_ROUNDS, LABEL_RATE = 800, 3, 0.004
ENOUGH = 2000  # boxes and empty images; with fewer, the shared network moves less from its start
CALIBRATION_IMAGES = 150  # with the label, and as many without


def train_shared(
    plan: Plan, theta: float, training: TrainingSet, anything: Evidence | None, *labels: Evidence | None
) -> Network | None:
    """The network that suits all labels at one theta. Telling objects apart is much the same for each."""
    known = [(label, evidence) for label, evidence in enumerate(labels) if evidence is not None]
    if anything is None or not known:
        return None
    rng, lessons = keyed_rng(training.seed, "shared network"), []
    known = [known[i] for i in rng.permutation(len(known))[:100]]
    for label, evidence in known:
        views = label_views(training, label, plan.rule, plan.description)
        most = _most_images(views, 3000) // len(known) + 1
        lessons += lessons_of(views, plan.description, evidence, anything, most, rng)
    worth = sum(min(max(len(lesson.view.counted), 1), 8) for lesson in lessons)
    visits = int(np.clip(SHARED_ROUNDS * worth, 400, SHARED_VISITS))
    start = Network.initial(lessons[0].inputs, rng)
    _restrict(plan, start)
    rate = SHARED_RATE * min(1, worth / ENOUGH) ** 0.5
    return descend(start, lessons, theta, plan.rule.iou, visits, rate, rng, partial(_restrict, plan))


def train_label(
    plan: Plan, label: int, training: TrainingSet, anything: Evidence, evidence: Evidence | None,
    *shared: Network,
) -> LabelModel | None:  # fmt: skip
    """Pick the theta whose shared network finds this label best, tune that network, and calibrate it."""
    if evidence is None:
        return None
    rng, iou = keyed_rng(training.seed, "network", plan.labels[label]), plan.rule.iou
    views = label_views(training, label, plan.rule, plan.description)
    lessons = lessons_of(views, plan.description, evidence, anything, _most_images(views, 400), rng)
    choices = list(zip(plan.thetas, shared, strict=True))
    if len(choices) > 1:
        choices.sort(
            key=lambda choice: -sum(each.judge(choice[1], choice[0], iou)[0] for each in lessons[:100])
        )
    theta, network = choices[0]
    visits = min(LABEL_ROUNDS * len(lessons), LABEL_VISITS)
    network = descend(network, lessons, theta, iou, visits, LABEL_RATE, rng, partial(_restrict, plan))

    spreads = _spreads(network, theta, lessons)
    if plan.settings.weights == "fixed":
        scales = np.divide(spreads[0], spreads, out=np.ones(3), where=spreads > 1e-6)
        network.heads[RING] *= scales[1]
        network.direct[RING] *= scales[1]
        network.sizes[0, 0, 1:] *= scales[2]
        spreads *= scales
    shares = spreads / max(spreads.sum(), 1e-9)
    calibration = None
    if all(example.complete for example in training.examples):
        calibration = _calibrate(plan, label, training, views, anything, evidence, network, theta)
    final, common = evidence.averaged(), anything.averaged()
    arrays = {"cell": final.cell[0], "scene": final.scene[0], "extent": final.extent, **network._asdict()}
    arrays |= {"any_cell": common.cell[0], "any_extent": common.extent}
    return LabelModel(
        theta, arrays, {"weights": dict(zip(KERNELS, shares.tolist(), strict=True))}, calibration
    )


def _most_images(views: list[View], limit: int) -> int:
    return min(limit, int(MOST_CELLS / np.mean([view.shape[0] * view.shape[1] for view in views])))


def _restrict(plan: Plan, network: Network) -> None:
    """With weights = "none" there is no ring, and nothing that reads the whole image."""
    if plan.settings.weights == "none":
        for weights in (
            network.heads[RING],
            network.direct[RING],
            network.hidden_context,
            network.sizes[..., 1:],
        ):
            weights[:] = 0


def _spreads(network: Network, theta: float, lessons: list[Lesson]) -> np.ndarray:
    """The standard deviation of each kernel's part in the scores of likely boxes."""
    parts = []
    for lesson in lessons[:: len(lessons) // 60 + 1]:
        each = Candidates(lesson.blind, theta, lesson.view.shape).parts(Pass(network, lesson.inputs).terms)
        parts.append(each[:, np.argsort(-each.sum(axis=0))[:20]])
    return np.hstack(parts).std(axis=1)


def _calibrate(
    plan: Plan, label: int, training: TrainingSet, views: list[View], anything: Evidence, evidence: Evidence,
    network: Network, theta: float,
) -> tuple[float, float, float]:  # fmt: skip
    """Platt's slope and intercept, and a ceiling, from finds made with evidence that did not see them."""
    views = [view for view in views if view.complete]
    finds, truths, weights = [], [], []
    for group in ([view for view in views if bool(len(view.counted)) == shown] for shown in (True, False)):
        for view in group[:CALIBRATION_IMAGES]:
            terms = Pass(network, view_inputs(plan.description, evidence, anything, view)).terms
            found = best_boxes([weight_map(terms, theta)], 3, floor=-5.0).found
            boxes = in_pixels(np.array([box for _, _, box in found]).reshape(-1, 4), view.scene, view.shape)
            finds.append(Boxes.of(boxes, label, [score for score, _, _ in found]))
            truths.append(training.examples[view.position].truth)
            weights += [max(len(group) / CALIBRATION_IMAGES, 1)] * len(found)
    detections = Boxes.join(finds, number_images=True)
    outcomes = match(Boxes.join(truths, number_images=True), detections, plan.rule)
    weight, right = np.array(weights) * (outcomes != IGNORED), outcomes == CORRECT

    def loss(line: np.ndarray) -> float:
        chance = line[2] * probability(line[0] * detections.score + line[1])
        prior = 2 * (line[0] - 1) ** 2 + 0.5 * line[1] ** 2  # the network's scores are nearly log odds
        return float(prior - weight @ np.log(np.where(right, chance, 1 - chance)) - np.log(line[2]))

    slope, intercept, ceiling = optimize.minimize(
        loss, [1, 0, 0.9], bounds=[(0.1, 10), (-20, 20), (0.2, 1)]
    ).x
    return float(slope), float(intercept), float(ceiling)
