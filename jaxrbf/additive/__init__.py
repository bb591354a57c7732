"""The additive model as people meet it: named columns in, a summary, plots and a model file out."""

from jaxrbf.additive.estimator import AdditiveRegressor, fit, load

__all__ = ["AdditiveRegressor", "fit", "load"]
