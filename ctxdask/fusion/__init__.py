"""Ways to combine the detector's score with the cues."""
