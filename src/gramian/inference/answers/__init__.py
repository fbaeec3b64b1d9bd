"""Adjusted means, their comparisons, and average slopes."""
