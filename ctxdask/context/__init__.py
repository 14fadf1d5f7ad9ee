"""The context of a box: samples of the maps around it, context priors, co-occurrence and the horizon."""

from ctxdask.core.lazy import lazy_exports

__getattr__, __all__ = lazy_exports(
    __name__,
    {
        "cooccurrence": ["Cooccurrence"],
        "horizon": ["fit_ground_plane", "horizon_posteriors"],
        "pooling": ["grid_means"],
        "prior": ["ContextSVM"],
        "sampling": ["centres", "radial_samples"],
    },
)
