"""Training and applying a model that rescores a detector's boxes."""

from ctxdask.core.lazy import lazy_exports

__getattr__, __all__ = lazy_exports(
    __name__,
    {
        "model": ["Rescorer", "rescore_every_box"],
        "settings": ["RescoreSettings"],
        "training": ["training_steps"],
    },
)
