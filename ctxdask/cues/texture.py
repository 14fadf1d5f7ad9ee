"""Whether the texture around a box is like that around the label's objects."""

from ctxdask.cues.radial import RadialCue


class TextureCue(RadialCue):
    """The context SVM on the texture map."""

    layer = "texture"


CUE = TextureCue
