import pytest

from ctxdask.fewshot.model import Searcher
from tests.fewshot.scenes import first_boxes, fit, make_examples


@pytest.fixture(scope="package")
def labelled():
    return make_examples("train", 60)


@pytest.fixture(scope="package")
def collection():
    return make_examples("apply", 40)


@pytest.fixture(scope="package")
def from_one(labelled, collection):
    return Searcher(fit(first_boxes(labelled, 1, 1), collection))


@pytest.fixture(scope="package")
def from_all(labelled, collection):
    return Searcher(fit(labelled, collection))


@pytest.fixture(params=["from_one", "from_all"])
def searcher(request):
    return request.getfixturevalue(request.param)
