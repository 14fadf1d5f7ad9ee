"""The cues that rescoring weighs: one file each, listed in `registry`."""
