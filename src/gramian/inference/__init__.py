"""What a solution says beyond its coefficients: dependencies, intervals and tests."""
