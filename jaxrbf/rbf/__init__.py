"""`method="rbf"`: robust local polynomials in which every window has its own robustness weights."""

from jaxrbf.rbf.fit import MAX_ROWS, padded_size, refit, solve

__all__ = ["MAX_ROWS", "padded_size", "refit", "solve"]
