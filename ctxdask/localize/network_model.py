"""The default model as stored arrays, and its score."""

from dataclasses import dataclass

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


@dataclass(frozen=True)
class NetworkScorer:
    """Evidence, then the label's network."""

    fitted: Fitted
    description: Description

    def prepare(self, scene: Scene) -> Common:
        anything = Evidence(self.fitted["any_cell"][None], np.empty(0), self.fitted["any_extent"])
        return common_inputs(self.description, anything, scene, 0)

    def terms(self, prepared: Common, label: int) -> Terms:
        fitted = self.fitted
        evidence = Evidence(
            fitted["cell"][label][None], fitted["scene"][label][None], fitted["extent"][label]
        )
        network = Network(*(fitted[name][label] for name in Network._fields))
        return Pass(network, label_inputs(self.description, evidence, prepared)).terms
