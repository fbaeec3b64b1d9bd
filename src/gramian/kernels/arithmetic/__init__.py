"""Vector lanes, double-double arithmetic and tiles of products."""
