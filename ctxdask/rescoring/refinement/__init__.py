"""Refinement: moving edges, adding missed objects and dropping repeats."""
