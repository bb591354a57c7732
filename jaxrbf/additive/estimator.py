"""`AdditiveRegressor`, and the two other ways to get a fitted one: `fit` with a formula, and `load`."""

import os
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from jaxrbf.additive.classifier import AdditiveClassifier
from jaxrbf.additive.fitted import AdditiveModel
from jaxrbf.additive.model_file import read_model
from jaxrbf.additive.scoring import r_squared
from jaxrbf.data.columns import as_frame, find_columns, headers
from jaxrbf.data.formula import parse_formula
from jaxrbf.data.options import Options
from jaxrbf.data.resolving import resolve, select
from jaxrbf.data.sample import read_kinds


class AdditiveRegressor(RegressorMixin, AdditiveModel):
    """y = intercept + one curve per column + noise, fitted so that outliers do not bend the curves.

    Parameters
    ----------
    method : "smooth", or "rbf" for the estimator of the R package RBF.
    family : "gaussian", "binomial", "poisson", "negative_binomial" or "gamma". "auto" is the Poisson for
        counts with offset(log(exposure)), the binomial for two values, and otherwise the Gaussian.
    loss : "tukey", "huber", or "squared" for classical backfitting.
    tuning : The loss's constant. None means 4.685 for Tukey's and 1.345 for Huber's.
    degree : Of the local polynomials: "auto", or 0 to 3 for all terms or for each.
    bandwidth : "auto", "loo" (grid search), "gradient", or half-widths in the covariates' units (days
        for dates), as a sequence or a dict by name.
    warp : How far a covariate is moved toward its ranks before smoothing: "auto", or 0 to 1.
    terms : A formula's right side, such as "a * b + random(g)"; or a dict from column to a kind, such as
        "linear" or "factor". Otherwise each column's type decides.
    scale : The noise's standard deviation, or None to estimate it.
    noise : "constant", "varying" with every term, or "auto" to test each term for it.
    dtype : "float64" or "float32".
    tol, max_iter : Iterations end when they move the fit by less than `tol` scales, or after `max_iter`.
    backend : "numpy", "jax", or "auto" for the faster on these data. The results agree.

    Attributes
    ----------
    intercept_, scale_, r_squared_, deviance_, n_iter_, converged_ : Of the whole fit.
    family_, dispersion_, flip_chance_ : The family, and its estimates.
    bandwidth_, degree_, warp_, edf_ : One per term. Passing the first three back gives the same fit.
    rows_, covariates_, components_, fitted_, residuals_, weights_ : One per row used; `rows_` is its label.
    held_out_residuals_ : Each row's error of prediction without that row, by one Newton step.
    """

    def __init__(
        self,
        method: str = "smooth",
        *,
        family: str = "auto",
        loss: str = "tukey",
        tuning: float | None = None,
        degree: Any = "auto",
        bandwidth: Any = "auto",
        warp: Any = "auto",
        terms: str | Mapping[Any, str] | None = None,
        scale: float | None = None,
        noise: str = "auto",
        dtype: Any = "float64",
        tol: float = Options.tol,
        max_iter: int = Options.max_iter,
        backend: str = "auto",
    ) -> None:
        self.method = method
        self.family = family
        self.loss = loss
        self.tuning = tuning
        self.degree = degree
        self.bandwidth = bandwidth
        self.warp = warp
        self.terms = terms
        self.scale = scale
        self.noise = noise
        self.dtype = dtype
        self.tol = tol
        self.max_iter = max_iter
        self.backend = backend

    def fit(self, X: Any, y: Any, sample_weight: Any = None, prob: Any = None) -> Self:
        """Incomplete rows are left out. Weights count rows; `prob` is each y's chance of being observed."""
        return self._fit(X, y, sample_weight, prob)

    def predict(self, X: Any) -> np.ndarray:
        """The mean of a good row, or NaN where a covariate is missing. Columns are matched by name."""
        link = self.predict_link(X)
        return self._model.in_response_units(link)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The usual R-squared, over the rows that are complete."""
        return r_squared(self, X, y, sample_weight)


def fit(
    formula: str, data: Any, *, sample_weight: Any = None, prob: Any = None, **parameters: Any
) -> AdditiveRegressor:
    """Fit `"y ~ a * b + linear(c) + random(g)"` to a table. Other keywords are `AdditiveRegressor`'s.

    `sample_weight` and `prob` are one value per row, or the name of a column, which a dot then leaves out.
    """
    labels = headers(data)
    per_row = {"sample_weight": sample_weight, "prob": prob}
    columns = {key: find_columns([name], labels)[0] for key, name in per_row.items() if isinstance(name, str)}
    per_row |= {key: as_frame(data, [label])[label] for key, label in columns.items()}
    chosen, terms = select(formula, data, columns.values()), parameters.get("terms") or None
    X = chosen.covariates.rename(columns=str)
    if terms and chosen.kinds != {} and not isinstance(terms, Mapping):
        raise ValueError(
            f"The formula gives the terms, so terms may only be a dict by column, not {terms!r}."
        )
    if isinstance(terms, str):
        given, terms = parse_formula(terms, needs_response=False), None
        chosen = chosen._replace(terms=resolve(given, list(X)), transform=given.transform)
    # Written out in full, so that a clone picks the same columns of any table.
    parameters["terms"] = chosen.text(read_kinds(terms, list(X)))
    return AdditiveRegressor(**parameters).fit(X, chosen.response, **per_row)


def load(path: str | os.PathLike[str]) -> Any:
    """The regressor or classifier that `save` wrote. Reading a file never runs code from it."""
    model, evidence, estimator = read_model(path)
    kind = AdditiveClassifier if model.facts.classifies else AdditiveRegressor
    return kind(**estimator["parameters"])._adopt(model, evidence, estimator["named"])
