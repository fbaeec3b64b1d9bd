"""Running sums and solves for many small fits."""
