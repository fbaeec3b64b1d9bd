"""Many small fits: by group, and by window."""
