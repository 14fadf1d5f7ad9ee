"""Matching detections to the truth, and scoring the result."""
