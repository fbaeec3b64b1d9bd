"""A small Gram for each of many groups or windows."""
