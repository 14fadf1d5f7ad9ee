"""What the exact searches share: integral images and constraints on boxes. Also Kadane's algorithm."""
