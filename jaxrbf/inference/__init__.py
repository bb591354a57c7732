"""Standard errors, bands and tests for the default method. See docs/uncertainty.md.

This is host code, since each term keeps as many functions as its own smoothness needs.
"""

from jaxrbf.inference.posterior import infer
from jaxrbf.inference.uncertainty import Uncertainty

__all__ = ["Uncertainty", "infer"]
