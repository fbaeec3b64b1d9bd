"""From rows to a Gram."""
