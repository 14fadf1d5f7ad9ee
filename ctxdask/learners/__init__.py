"""General learners on arrays, for what scikit-learn does not offer."""
