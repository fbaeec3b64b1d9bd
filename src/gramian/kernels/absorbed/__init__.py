"""Kernels for absorbed effects."""
