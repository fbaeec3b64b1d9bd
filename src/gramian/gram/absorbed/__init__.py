"""Absorbed effects: from sums by level, and the links between levels, to the within Gram."""
