"""From formula text and chunks of columns to the numbers that kernels read."""
