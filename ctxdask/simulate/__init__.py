"""Generated outdoor scenes in which context matters, with their truth and a detector's boxes."""

from ctxdask.simulate.images import LABELS, SimulatedImage, simulate

__all__ = ["LABELS", "SimulatedImage", "simulate"]
