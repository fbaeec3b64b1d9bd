"""Linear hypotheses."""
