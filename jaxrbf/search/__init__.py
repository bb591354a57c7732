"""Choosing bandwidths by cross-validation: over a grid, or down the gradient of the score."""

from jaxrbf.search.choice import choose_bandwidth
from jaxrbf.search.gradient import Tuning, tune_bandwidth
from jaxrbf.search.grid import CrossValidation, cross_validate, cv_score

__all__ = ["CrossValidation", "Tuning", "choose_bandwidth", "cross_validate", "cv_score", "tune_bandwidth"]
