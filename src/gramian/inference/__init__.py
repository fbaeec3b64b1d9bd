"""Covariances, tests, diagnostics and predictions, for any estimate."""
