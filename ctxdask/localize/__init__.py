"""Search: learning a score for boxes, and finding exactly the best ones."""

from ctxdask.core.lazy import lazy_exports

__getattr__, __all__ = lazy_exports(
    __name__,
    {
        "ess": ["WeightMap", "top_boxes"],
        "mkl": ["MultipleKernelSVM"],
        "model": ["ExactSearcher"],
        "settings": ["SearchSettings"],
        "sweep": ["Limits", "Sweep"],
        "training": ["training_steps"],
    },
)
