"""Text, HTML and plots from plain values."""
