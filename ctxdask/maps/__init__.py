"""Low-resolution maps of a scene: geometry, texture and saliency."""
