"""The public functions and result objects, and the model file."""
