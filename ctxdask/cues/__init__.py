"""The cues that rescoring weighs: one file each, listed in `registry`."""

from ctxdask.core.lazy import lazy_exports

__getattr__, __all__ = lazy_exports(
    __name__,
    {
        "base": ["Cue", "Model", "TrainingImage", "View"],
        "linear": ["LinearCue"],
        "registry": ["CUES", "CueOptions", "Entry", "cue_type"],
    },
)
