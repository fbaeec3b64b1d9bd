"""Loops over a chunk's rows."""
