"""Whether the geometry around a box is like that around the label's objects."""

from ctxdask.cues.radial import RadialCue


class GeometryCue(RadialCue):
    """The context SVM on the geometry map."""

    layer = "geometry"


CUE = GeometryCue
