"""Each column as a random variable."""
