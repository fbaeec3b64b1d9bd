"""Instrumental variables: two-stage least squares, and the checks of its instruments."""
