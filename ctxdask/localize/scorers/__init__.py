"""The two ways to learn a score for boxes: the paper's kernel SVM, and the default network."""
