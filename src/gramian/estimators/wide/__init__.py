"""Models that are fitted to the rows themselves, where the Gram would be the larger."""
