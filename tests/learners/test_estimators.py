import pytest
from sklearn.base import clone

from ctxdask.context.cooccurrence import Cooccurrence
from ctxdask.context.prior import ContextSVM
from ctxdask.fusion.perko import KernelFusion
from ctxdask.localize.mkl import MultipleKernelSVM


@pytest.mark.parametrize(
    "estimator",
    [
        ContextSVM(c=3.0),
        Cooccurrence(dimensions=1),
        KernelFusion(joint=False),
        MultipleKernelSVM(p=2, weights=(1, 0)),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_a_clone_has_the_parameters_and_nothing_fitted(estimator):
    parameters = dict(vars(estimator))
    estimator.fitted_ = True
    assert vars(clone(estimator)) == parameters
