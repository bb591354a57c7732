"""What the companions add to `data.sample`: dummies, no missing values, and scikit-learn's bookkeeping."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxrbf.data.columns import Column, is_table, refuse_infinite
from jaxrbf.data.sample import as_covariates, read_columns, read_points, read_response


class Covariates(NamedTuple):
    x: Float[np.ndarray, "rows columns"]  # with a dummy for each level after a factor's first
    names: list[str]  # of the columns of x
    rows: pd.Index
    sources: list[Column]  # the caller's columns


def as_column(X: Any) -> Any:
    """Take a vector for one column, where that is the only reading."""
    if hasattr(X, "to_frame"):
        return X.to_frame()
    return np.reshape(X, (-1, 1)) if not is_table(X) and np.ndim(X) == 1 else X


def read_covariates(X: Any) -> Covariates:
    """Only a table has categories."""
    given = as_covariates(X)
    sources, x, rows = read_columns(given, None if is_table(X) else ["linear"] * given.shape[1])
    if constant := [source.name for source in sources if len(source.levels) == 1]:
        raise ValueError(f"Column {constant[0]!r} is constant: leave it out.")
    _refuse_incomplete(x, [source.name for source in sources], rows)
    names = [name for s in sources for name in [f"{s.name}[{level}]" for level in s.levels[1:]] or [s.name]]
    return Covariates(_with_dummies(x, sources), names, rows, sources)


def read_training(estimator: Any, X: Any, y: Any) -> tuple[Covariates, Float[np.ndarray, "rows"]]:
    """Also records on the estimator what `read_new` and the plots need."""
    X = as_covariates(X) if is_table(X) else X
    covariates = read_covariates(X)
    validate_data(estimator, X, y, skip_check_array=True)
    name, y = read_response(y, covariates.rows)
    _refuse_incomplete(y[:, None], [name], covariates.rows)
    estimator.columns_, estimator.term_names_ = covariates.sources, covariates.names
    estimator.response_name_ = name
    return covariates, y


def read_new(estimator: Any, X: Any) -> Float[np.ndarray, "rows columns"]:
    check_is_fitted(estimator)
    given, sources = as_covariates(X), estimator.columns_
    validate_data(estimator, given if is_table(X) else X, skip_check_array=True, reset=False)
    encoded = isinstance(given, np.ndarray) and all(source.holds == "number" for source in sources)
    x = given if encoded else read_points(given, sources, by_name=False)  # a scan costs as much as predicting
    _refuse_incomplete(x, [source.name for source in sources], getattr(given, "index", pd.RangeIndex(len(x))))
    return _with_dummies(x, sources)


def require_rows(rows: int, needed: int, purpose: str) -> None:
    if rows < needed:
        raise ValueError(f"Too few rows (n_samples={rows}): {purpose} needs at least {needed}.")


def _with_dummies(x: Float[np.ndarray, "rows sources"], sources: list[Column]) -> np.ndarray:
    if not any(source.levels for source in sources):
        return x.astype(np.float64, copy=False)
    parts = []
    for source, values in zip(sources, x.T, strict=True):
        parts += [values == code for code in range(1, len(source.levels))] or [values]
    return np.array(parts, np.float64).T


def _refuse_incomplete(x: Float[np.ndarray, "rows columns"], names: list[str], rows: pd.Index) -> None:
    if not np.isfinite(x).all():
        refuse_infinite(x, names, rows)
        row, column = np.argwhere(np.isnan(x))[0]
        raise ValueError(
            f"Column {names[column]!r}, row {rows[row]}: the value is missing (NaN). "
            "Fill it in or drop the row."
        )
