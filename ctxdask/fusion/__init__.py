"""Ways to combine the detector's score with the cues."""

from ctxdask.core.lazy import lazy_exports

__getattr__, __all__ = lazy_exports(
    __name__,
    {
        "calibration": ["detector_log_odds", "fit_calibration"],
        "inputs": ["FusionInput"],
        "perko": ["KernelFusion"],
        "registry": ["FUSIONS", "Fusion"],
    },
)
