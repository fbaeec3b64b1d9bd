"""Double-double matrices, their factors and their products."""
