"""Standard errors, bands and tests for the default method, in NumPy. See docs/uncertainty.md."""
