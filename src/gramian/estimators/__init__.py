"""The public functions and results, a folder for each estimator."""
