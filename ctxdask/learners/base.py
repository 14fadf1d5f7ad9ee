"""scikit-learn's parameter protocol. Its own base class takes most of a second to import."""

import inspect


class Estimator:
    """An estimator that keeps its constructor's arguments as attributes, as `sklearn.base.clone` needs."""

    def get_params(self, deep: bool = True) -> dict[str, object]:
        """The constructor's arguments, by name."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}
