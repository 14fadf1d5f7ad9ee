"""The page on which a person searches a collection and judges the finds, and the local server behind it."""
