"""Generalised least squares: AR(1) noise, or a known covariance."""
