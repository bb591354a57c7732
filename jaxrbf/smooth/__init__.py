"""The default method: one penalised system under a robust loss. docs/method.md has its equations."""
