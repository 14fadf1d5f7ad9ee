"""The one pass over pixels: maps, features and a detector's boxes."""
