import numpy as np
from scipy.special import expit

from ctxdask.fusion.inputs import FusionInput
from ctxdask.rescoring.cue_selection import select_cues
from ctxdask.rescoring.model import Rescorer
from ctxdask.rescoring.selection import recalibrated, recalibrated_terms, recalibration
from tests.rescoring.streets import streets, train


def test_noise_and_copies_go_unless_they_are_fixed():
    random = np.random.default_rng(0)
    log_odds, first, second = random.normal(size=(3, 3000, 1))
    correct = random.random(3000) < expit(log_odds + first - second)[:, 0]
    columns = first, random.normal(size=(3000, 8)), second, second + random.normal(size=(3000, 1))
    inputs = FusionInput(np.zeros(3000, int), log_odds[:, 0], expit(log_odds[:, 0]), columns, (1,) * 4, 1)
    unit = np.arange(3000) // 10
    assert select_cues(inputs, correct, unit % 5, unit, [], 0) == [0, 2]
    assert select_cues(inputs, correct, unit % 5, unit, [1], 0) == [0, 1, 2]


def test_a_dropped_cue_is_not_read_and_its_part_is_0_but_its_prior_remains():
    examples = streets(range(40))
    fitted = train(examples)
    model, dropped, new = Rescorer(fitted), fitted.info["dropped"], streets([100])[0]
    assert {"scene", "labels"} <= set(dropped)
    assert model.prior(new.scene, 0).std() > 0.05
    for layer in new.scene.layers.keys() - set(model.layers):
        del new.scene.layers[layer]
    parts = model.rescore(new.scene, new.detections)[1]
    assert [name for name, part in zip(model.parts, parts.T, strict=True) if not part.any()] == dropped
    assert train(examples, cues=["scene", "labels", "viewpoint"]).info["dropped"] == []


def test_recalibration_undoes_a_bend_and_parts_keep_their_signs():
    random = np.random.default_rng(0)
    true = random.normal(0, 2, 20_000)
    bent = np.where(true > 0, true / 2, true)
    line = recalibration(bent, (random.random(len(true)) < expit(true)).astype(int))
    assert abs(expit(recalibrated(line, bent)) - expit(true)).max() < 0.02
    terms = random.normal(size=(50, 4))
    scaled = recalibrated_terms(line, terms)
    np.testing.assert_allclose(scaled.sum(axis=1), recalibrated(line, terms.sum(axis=1)))
    np.testing.assert_array_equal(np.sign(scaled[:, 1:]), np.sign(terms[:, 1:]))
