"""Least squares, its tests and its smaller models."""
