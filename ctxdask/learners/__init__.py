"""General learners on arrays, for what scikit-learn does not offer."""

from ctxdask.core.lazy import lazy_exports

__getattr__, __all__ = lazy_exports(
    __name__,
    {
        "boosting": ["fit_trees", "tree_contributions"],
        "kde": ["binned_mixture", "log_density", "silverman"],
        "linear": ["cross_fit"],
        "logistic": ["fit_logistic"],
    },
)
