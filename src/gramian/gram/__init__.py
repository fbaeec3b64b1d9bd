"""The summary that every estimator reads. Only this package knows how it is stored."""
