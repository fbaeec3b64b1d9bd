"""One small file for each estimator: a Gram in, a solution out."""
