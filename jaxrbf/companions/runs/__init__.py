"""Davies' run method: a curve in one covariate with as few extremes as the residuals' signs allow."""

from jaxrbf.companions.runs.regressor import RunRegressor

__all__ = ["RunRegressor"]
