"""The [search] section of a job file."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from ctxdask.core.boxes import MOST_PER_IMAGE
from ctxdask.core.settings import Settings

Theta = Annotated[float, Field(gt=0, le=4)]


class SearchSettings(Settings):
    """How the search is trained, and how much it returns."""

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"paper": {"negatives": "random", "theta": 0.5**0.5}}

    preset: Literal["paper"] | None = None
    """"paper" is Blaschko and Lampert's published method. Other keys override it."""
    features: Literal["dinov2", "sift"] = "dinov2"
    """What describes a cell. "sift" needs no network, and is far less accurate. With this key unset, `words`
    and the paper's learner choose it."""
    cells: Annotated[int, Field(ge=1, le=256)] | None = None
    """Cells on an image's longer side. The default is the index's, or else suits the training boxes."""
    words: Annotated[int, Field(ge=1, le=65536)] = 3000
    """The size of the SIFT codebook."""
    network: str = "facebook/dinov2-small"
    """The DINOv2 model: a name on the Hugging Face hub, or a folder."""
    weights: Literal["learned", "fixed", "none"] = "learned"
    """The kernels' weights: learned for each label, all equal, or the box's kernel alone."""
    theta: Theta | Annotated[tuple[Theta, ...], Field(min_length=1)] = (0.2, 0.5)
    """How far the ring reaches past each side, as a share of that side. From a list, each label picks one."""
    negatives: Literal["mined", "random"] = "mined"
    """"mined" trains against the search's own mistakes. "random" is the paper's SVM, with five per box."""
    method: Literal["auto", "ess"] = "auto"
    """The fastest exact search, or the paper's branch and bound. The results are the same."""
    top: PositiveInt | Literal["all"] = 100
    """Boxes per label over the whole collection; "all" keeps every image's best."""
    per_image: Annotated[int, Field(ge=1, le=MOST_PER_IMAGE)] | None = None
    """The most boxes per label in one image, up to 1,000. The default is 100, or 3 for SIFT and the paper."""

    @model_validator(mode="after")
    def _words_mean_sift(self) -> Self:
        given = self.model_fields_set
        if "features" not in given and ("words" in given or self.preset or self.negatives == "random"):
            vars(self)["features"] = "sift"
        return self

    @property
    def is_few_shot(self) -> bool:
        """Whether `ctxdask.fewshot` is the learner."""
        return self.features == "dinov2" and self.negatives == "mined"


TRAINING_KEYS = tuple(key for key in SearchSettings.model_fields if key not in ("method", "top", "per_image"))
