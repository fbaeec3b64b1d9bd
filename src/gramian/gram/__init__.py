"""The summary that every estimator reads: fill it from a chunk, add, transform, factor."""
