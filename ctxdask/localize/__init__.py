"""Search: learning a score for boxes, and finding exactly the best ones."""
