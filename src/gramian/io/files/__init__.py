"""Finding files, and reading those that store typed columns."""
