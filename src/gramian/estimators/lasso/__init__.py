"""The lasso, the elastic net and bounded least squares."""
