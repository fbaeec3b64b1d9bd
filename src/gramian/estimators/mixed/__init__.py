"""Mixed models: random intercepts and slopes, nested and crossed."""
