"""From an array or a table to a complete matrix of numbers, with a dummy column for each further level."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from jaxrbf.data.columns import Column, as_frame, is_table, read_column, refuse_infinite, to_numbers


class Covariates(NamedTuple):
    x: Float[np.ndarray, "rows columns"]
    names: list[str]  # of the columns of x
    rows: pd.Index
    sources: list[Column]  # the caller's columns


def as_column(X: Any) -> Any:
    """Take a vector for one column, where that is the only reading."""
    if hasattr(X, "to_frame"):
        return X.to_frame()
    return np.reshape(X, (-1, 1)) if not is_table(X) and np.ndim(X) == 1 else X


def read_covariates(X: Any) -> Covariates:
    if not is_table(X):
        x = _matrix(X)
        sources = [Column(f"x{j}") for j in range(x.shape[1])]
        return _with_dummies(x, sources, pd.RangeIndex(len(x)))
    frame = as_frame(X)
    if 0 in frame.shape:
        raise ValueError(f"The table has {frame.shape[0]} rows and {frame.shape[1]} columns: it is empty.")
    sources, numbers = [], []
    for _, values in frame.items():
        source, encoded = read_column(values)
        if len(source.levels) == 1:
            raise ValueError(f"Column {source.name!r} is constant: leave it out.")
        sources.append(source)
        numbers.append(encoded)
    return _with_dummies(np.array(numbers).T, sources, frame.index)


def read_training(estimator: Any, X: Any, y: Any) -> tuple[Covariates, Float[np.ndarray, "rows"]]:
    """Also records on the estimator what `read_new` and the plots need."""
    covariates = read_covariates(X)
    validate_data(estimator, as_frame(X) if is_table(X) else X, y, skip_check_array=True)
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        y = y.iloc[:, 0]
    if isinstance(y, pd.Series):
        name = "y" if y.name is None else str(y.name)
        y = to_numbers(y.rename(name))
    else:
        name, y = "y", column_or_1d(_matrix(y, ensure_2d=False), warn=True)
    if len(y) != len(covariates.x):
        raise ValueError(f"X has {len(covariates.x)} rows, but y has {len(y)} values.")
    _refuse_incomplete(y[:, None], [name], covariates.rows)
    estimator.columns_ = covariates.sources
    estimator.term_names_ = covariates.names
    estimator.response_name_ = name
    return covariates, y


def read_new(estimator: Any, X: Any) -> Float[np.ndarray, "rows columns"]:
    check_is_fitted(estimator)
    sources = estimator.columns_
    if not is_table(X) and all(source.holds == "number" for source in sources):
        x = _matrix(X)
        validate_data(estimator, X, skip_check_array=True, reset=False)
        return _with_dummies(x, sources, pd.RangeIndex(len(x))).x
    frame = as_frame(X) if is_table(X) else pd.DataFrame(X).infer_objects()
    validate_data(estimator, frame, skip_check_array=True, reset=False)
    numbers = [source.encode(values) for source, (_, values) in zip(sources, frame.items(), strict=True)]
    return _with_dummies(np.array(numbers).T, sources, frame.index).x


def require_rows(rows: int, needed: int, purpose: str) -> None:
    if rows < needed:
        raise ValueError(f"Too few rows (n_samples={rows}): {purpose} needs at least {needed}.")


def _matrix(values: Any, ensure_2d: bool = True) -> np.ndarray:
    return check_array(values, dtype=np.float64, ensure_all_finite=False, ensure_2d=ensure_2d)


def _with_dummies(x: Float[np.ndarray, "rows sources"], sources: list[Column], rows: pd.Index) -> Covariates:
    names = [source.name for source in sources]
    _refuse_incomplete(x, names, rows)
    if any(source.levels for source in sources):
        names, parts = [], []
        for source, values in zip(sources, x.T, strict=True):
            names += [f"{source.name}[{level}]" for level in source.levels[1:]] or [source.name]
            parts += [values == code for code in range(1, len(source.levels))] or [values]
        x = np.array(parts, np.float64).T
    return Covariates(x, names, rows, sources)


def _refuse_incomplete(x: Float[np.ndarray, "rows columns"], names: list[str], rows: pd.Index) -> None:
    if not np.isfinite(x).all():
        refuse_infinite(x, names, rows)
        row, column = np.argwhere(np.isnan(x))[0]
        raise ValueError(
            f"Column {names[column]!r}, row {rows[row]}: the value is missing (NaN). "
            "Fill it in or drop the row."
        )
