"""The least-squares objective, and gradient descent on it."""
