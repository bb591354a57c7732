"""The default method: one penalised system under a robust loss. Begin at fit.py, beside docs/method.md."""
