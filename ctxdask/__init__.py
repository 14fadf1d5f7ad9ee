"""Visual context for object detection over whole image collections."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0.dev0"

# Imported on first use, so that the command line starts at once.
_MODULES = {
    "CtxdaskError": "core.errors",
    "Index": "api.index",
    "Job": "api.job",
    "Model": "pipeline.inference",
    "best_box": "localize.best_box",
    "load_model": "pipeline.inference",
    "open": "api.results",
    "open_index": "api.index",
    "run": "api.run",
    "surface_layout": "maps.geometry",
    "table": "api.results",
}
__all__ = [
    "CtxdaskError", "Index", "Job", "Model", "best_box", "load_model", "open", "open_index", "run",
    "surface_layout", "table",
]  # fmt: skip

if TYPE_CHECKING:
    from ctxdask.api.index import Index, open_index
    from ctxdask.api.job import Job
    from ctxdask.api.results import open, table
    from ctxdask.api.run import run
    from ctxdask.core.errors import CtxdaskError
    from ctxdask.localize.best_box import best_box
    from ctxdask.maps.geometry import surface_layout
    from ctxdask.pipeline.inference import Model, load_model


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'ctxdask' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"ctxdask.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
