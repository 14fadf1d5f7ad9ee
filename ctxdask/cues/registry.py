"""Every cue, by the name that a job file uses. The cue `name` is `CUE` in `ctxdask/cues/name.py`."""

import importlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from ctxdask.core.fitted import Fitted
    from ctxdask.cues.base import Cue


class CueOptions(NamedTuple):
    """The settings that cues read. `RescoreSettings` documents those of the same names."""

    radii: str = "scaled"
    votes: str = "weighted"
    vote_dimensions: int = 2
    hard_negatives: bool = True
    calibrated_votes: bool = True  # weigh a vote by the box's probability; the paper uses its scaled score
    projection: "Fitted | None" = None  # in training: the one that made the stored deep features


class Entry(NamedTuple):
    """A cue's entry in `CUES`, which maps the names that job files use to these.

    Parameters
    ----------
    layers : tuple of str
        The stored layers that the cue reads from ``scene.layers``. A job computes only those.
    default : bool
        Whether the cue is used when ``[rescore] cues`` is not given.

    Examples
    --------
    >>> from ctxdask.cues.registry import CUES
    >>> CUES["saliency"]
    Entry(layers=('saliency',), default=False)
    """

    layers: tuple[str, ...] = ()
    default: bool = True


CUES = {
    "geometry": Entry(("geometry",)),
    "texture": Entry(("texture",)),
    "saliency": Entry(("saliency",), default=False),
    "cooccurrence": Entry(),
    "viewpoint": Entry(("geometry",)),
    "shape": Entry(),
    "overlap": Entry(),
    "labels": Entry(),
    "scene": Entry(("geometry", "colour", "edges")),
    "appearance": Entry(("colour", "edges", "texture")),
    "deep_box": Entry(("patches",)),
    "deep_surround": Entry(("patches",)),
    "deep_scene": Entry(("gist",)),
    "search": Entry(("patches", "gist")),
}
DEEP_LAYERS = ("patches", "gist")


def is_deep(name: str) -> bool:
    """Whether a cue reads deep features."""
    return any(layer in DEEP_LAYERS for layer in CUES[name].layers)


def layers_of(names: Iterable[str]) -> tuple[str, ...]:
    """The layers that some cues read, each once."""
    return tuple(dict.fromkeys(layer for name in names for layer in CUES[name].layers))


def cue_type(name: str) -> type["Cue"]:
    """The class of a registered cue."""
    if name not in CUES:
        raise KeyError(name)
    return importlib.import_module(f"ctxdask.cues.{name}").CUE
