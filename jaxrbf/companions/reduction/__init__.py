"""Dimension reduction: a few linear combinations of the covariates that carry all they say about y."""

from jaxrbf.companions.reduction.index import IndexRegressor
from jaxrbf.companions.reduction.outliers import Identification, identify_outliers
from jaxrbf.companions.reduction.sliced import DAME, SIR

__all__ = ["DAME", "SIR", "Identification", "IndexRegressor", "identify_outliers"]
