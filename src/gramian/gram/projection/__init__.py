"""A solution applied to rows, or to other rows' Gram."""
