"""Training and applying a model that rescores a detector's boxes."""
