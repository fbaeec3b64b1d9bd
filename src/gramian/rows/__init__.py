"""From chunks of columns to the numbers and codes that kernels read."""
