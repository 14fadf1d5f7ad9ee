"""The [rescore] section of a job file."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import field_validator, model_validator

from ctxdask.core.messages import did_you_mean
from ctxdask.core.settings import Settings
from ctxdask.cues.registry import CUES, CueOptions, is_deep, layers_of


class RescoreSettings(Settings):
    """How a detector's boxes are rescored."""

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {
            "fusion": "kde",
            "cues": ("geometry", "texture", "cooccurrence"),
            "vote_dimensions": 1,
            "hard_negatives": False,
        }
    }

    preset: Literal["paper"] | None = None
    """"paper" is the method of Perko and Leonardis. Other keys override it."""

    detector: str | None = None
    """"hog", "search" or "package.module:function", in place of a file of detections."""

    fusion: Literal["auto", "kde", "independent", "product"] = "auto"
    """How scores are combined. "auto" learns it, and keeps the detector's order where that gains nothing.
    The others are the paper's, and apply whether or not they help."""

    cues: tuple[str, ...] | None = None
    """The cues to weigh, which are always kept. By default all but saliency are tried, and those that show no
    gain are dropped."""

    features: Literal["dinov2", "none"] = "dinov2"
    """"dinov2" adds the cues pooled from deep features, unless `cues` names some of them. "none" leaves the
    classical cues, and needs no network. With this key unset, a list of `cues` gets just those."""

    refine: bool | None = None
    """Whether to also make the table `refined`. By default it is, with deep features and "auto" fusion."""

    radii: Literal["scaled", "fixed"] = "scaled"
    """Whether the circles on which context is sampled grow with the box's height."""

    votes: Literal["weighted", "unweighted", "both"] = "weighted"
    """Whether a box's co-occurrence vote is weighted by its score. "both" gives the fusion one of each."""

    vote_dimensions: Literal[1, 2] = 2
    """Co-occurrence over vertical offsets (1) or over both offsets (2)."""

    hard_negatives: bool = True
    """Whether the context SVMs also learn from the detector's false positives."""

    @field_validator("cues")
    @classmethod
    def _known_cues(cls, cues: tuple[str, ...] | None) -> tuple[str, ...] | None:
        for cue in cues or ():
            if cue not in CUES:
                raise ValueError(f"unknown cue {cue!r}; {did_you_mean(cue, CUES)}")
        return cues

    @model_validator(mode="before")
    @classmethod
    def _null_is_unset(cls, given: Any) -> Any:
        """A model of format 1 stores null for no features, beside its list of cues."""
        if isinstance(given, Mapping) and given.get("features", "") is None:
            return {key: value for key, value in given.items() if key != "features"}
        return given

    @model_validator(mode="after")
    def _features_suit_the_cues(self) -> Self:
        deep = list(filter(is_deep, self.cues or ()))
        if "features" not in self.model_fields_set and self.cues is not None and not deep:
            vars(self)["features"] = "none"
        if deep and self.features == "none":
            raise ValueError(f'the cue {deep[0]!r} needs features = "dinov2"')
        if self.refine and not self._can_refine:
            raise ValueError('refine = true needs features = "dinov2" and fusion = "auto"')
        return self

    @property
    def _can_refine(self) -> bool:
        return self.features != "none" and self.fusion == "auto"

    @property
    def refines(self) -> bool:
        """Whether a refinement is fitted."""
        return self._can_refine and self.refine is not False

    @property
    def optional_cues(self) -> tuple[str, ...]:
        """The cues that training may drop."""
        return tuple(
            name for name in self.cue_names if name not in (self.cues or ()) and self.fusion == "auto"
        )

    @property
    def fitted_cues(self) -> tuple[str, ...]:
        """The cues that training fits: refinement needs `search`, even if the fusion does not weigh it."""
        return tuple(dict.fromkeys([*self.cue_names, *["search"] * self.refines]))

    @property
    def cue_names(self) -> tuple[str, ...]:
        """The cues in use, each once, in the registry's order."""
        defaults = [name for name, entry in CUES.items() if entry.default]
        chosen = {name for name in defaults if not is_deep(name)} if self.cues is None else set(self.cues)
        if self.features != "none" and not any(map(is_deep, chosen)):
            chosen.update(filter(is_deep, defaults))
        return tuple(name for name in CUES if name in chosen)

    @property
    def cue_options(self) -> CueOptions:
        """The settings that cues read."""
        return CueOptions(
            self.radii, self.votes, self.vote_dimensions, self.hard_negatives, self.fusion == "auto"
        )

    @property
    def layers(self) -> tuple[str, ...]:
        """The scene layers that training reads."""
        return layers_of(self.fitted_cues)
