"""What each stage of a job computes, and their order."""
