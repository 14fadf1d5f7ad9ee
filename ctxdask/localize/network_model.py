"""The default model as stored arrays, and its score."""

from itertools import starmap

import numpy as np

from ctxdask.core.fitted import Fitted, Parameter
from ctxdask.core.scene import Scene
from ctxdask.localize.channels import Common, common_inputs, label_inputs
from ctxdask.localize.descriptions import Description
from ctxdask.localize.evidence import Evidence
from ctxdask.localize.network import Network, Pass
from ctxdask.localize.scoring import Terms

_PER_LABEL = {
    "cell": (("evidence", "cell_feature"), "Linear evidence from a cell; the last column is the intercept"),
    "scene": (("scene_feature",), "Linear evidence from the whole image, then the intercept"),
    "extent": (("axis",), "The usual width and height of a box, as shares of the image's longer side"),
    "hidden": (("unit", "channel"), "The hidden units' weights on a cell's channels"),
    "hidden_context": (("unit", "context"), "The hidden units' weights on the whole image"),
    "heads": (("head", "unit"), "Box, ring and two edge heads, from the hidden units"),
    "direct": (("head", "channel"), "The same heads, straight from the channels"),
    "sizes": (
        ("height_term", "width_term", "context"),
        "The score of a box's size; [0, 0] is the global term",
    ),
}


def parameters(stacked: dict[str, np.ndarray]) -> dict[str, Parameter]:
    """The labels' arrays as a model's. The evidence for any label at all is stored once."""
    named = {
        name: Parameter(("trained_label", *dims), stacked[name], meaning)
        for name, (dims, meaning) in _PER_LABEL.items()
    }
    meaning = "As `cell`, for all labels as one; with deep features, then each label's first row"
    named["any_cell"] = Parameter(("shared_evidence", "cell_feature"), stacked["any_cell"][0], meaning)
    named["any_extent"] = Parameter(("axis",), stacked["any_extent"][0], "As `extent`, for all labels as one")
    return named


class NetworkScorer:
    """Evidence, then the label's network."""

    def __init__(self, fitted: Fitted, description: Description) -> None:
        self._description = description
        self._anything = Evidence(fitted["any_cell"][None], np.empty(0), fitted["any_extent"])
        evidence = zip(fitted["cell"][:, None], fitted["scene"][:, None], fitted["extent"], strict=True)
        self._evidence = list(starmap(Evidence, evidence))
        self._networks = list(map(Network, *(fitted[name] for name in Network._fields)))

    def prepare(self, scene: Scene) -> Common:
        return common_inputs(self._description, self._anything, scene, 0)

    def terms(self, prepared: Common, label: int) -> Terms:
        inputs = label_inputs(self._description, self._evidence[label], prepared)
        return Pass(self._networks[label], inputs).terms
