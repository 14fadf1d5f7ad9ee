"""Cell features: what the search, and the deep cues, see of an image."""
