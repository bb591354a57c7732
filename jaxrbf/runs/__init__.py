"""Davies' run method: regression on one covariate with as few extremes as the signs of the residuals allow."""

from jaxrbf.runs.regressor import RunRegressor

__all__ = ["RunRegressor"]
