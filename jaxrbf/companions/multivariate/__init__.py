"""What the linear, run and dimension-reducing estimators share, between a caller's data and the core."""
