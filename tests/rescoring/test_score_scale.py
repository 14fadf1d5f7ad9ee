from dataclasses import replace
from functools import cache

import pytest
from scipy.special import expit

import ctxdask
from ctxdask.core.errors import InputError, StoreError
from ctxdask.rescoring.model import Rescorer
from ctxdask.rescoring.training import VERSION
from tests.released import unpack
from tests.rescoring.streets import streets, tables, train, with_scores

SCALES = {
    "logits": lambda z: 2 * z,
    "probabilities": lambda z: expit(2 * z),
    "percentages": lambda z: 100 * expit(2 * z),
}
TRAIN = [replace(e, detections=e.detections[e.detections.score > -1]) for e in streets(range(30))]
NEW = streets(range(100, 200))  # at a lower cut-off
IMAGES, COLLECTION = [each.detections.score for each in NEW], tables(NEW)[1].score


@cache
def fitted(scale):
    return train(with_scores(TRAIN, SCALES[scale]), cues=["shape"])


@pytest.mark.parametrize("scores", [IMAGES[0], COLLECTION], ids=len)
@pytest.mark.parametrize(("trained", "given"), [(a, b) for a in SCALES for b in SCALES if a != b])
def test_another_scale_is_refused_with_both_ranges(trained, given, scores):
    scores, knots = SCALES[given](scores), fitted(trained)["detector_scores"]
    with pytest.raises(InputError) as refusal:
        Rescorer(fitted(trained)).check_scores(scores)
    for ends in (scores, knots):
        assert f"{ends.min():.4g} to {ends.max():.4g}" in str(refusal.value)


@pytest.mark.parametrize("scale", SCALES)
def test_other_cut_offs_and_easy_or_hard_images_pass(scale):
    model = Rescorer(fitted(scale))
    for scores in (*IMAGES, COLLECTION):
        for some in (scores, scores[scores > 0], scores[scores > 2], scores[scores < -0.5], 1.5 * scores):
            assert model.check_scores(SCALES[scale](some)) is None


def test_only_a_newer_model_is_refused():
    model = fitted("logits")
    assert Rescorer(replace(model, info={**model.info, "version": VERSION - 1})).can_rescore
    with pytest.raises(StoreError, match="newer release"):
        Rescorer(replace(model, info={**model.info, "version": VERSION + 1}))


def test_margins_a_hundred_times_smaller_are_refused():
    model = Rescorer(train(with_scores(TRAIN, lambda z: 100 * z), cues=["shape"]))
    with pytest.raises(InputError, match="same scale"):
        model.check_scores(COLLECTION)


@pytest.mark.parametrize("archive", ["format-1", "format-1-deep"])
def test_stored_models_know_their_scale(archive, tmp_path):
    unpack(archive, tmp_path)
    model = ctxdask.load_model(tmp_path / "out").rescorer
    scores = ctxdask.table(tmp_path / "out", "rescored").detector_score.to_numpy()
    model.check_scores(scores)
    with pytest.raises(InputError, match="same scale"):
        model.check_scores(100 * scores)


def test_the_papers_densities_are_not_called_calibrated_even_if_stored_so():
    model = train(TRAIN, cues=["shape"], fusion="kde")
    assert not model.info["calibrated"]
    assert not Rescorer(replace(model, info={**model.info, "calibrated": True})).calibrated
