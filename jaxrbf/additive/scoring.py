"""Scores of predictions that leave out incomplete rows, as a fit does. Higher is better."""

from typing import Any

import numpy as np
import pandas as pd

from jaxrbf.data.columns import Column
from jaxrbf.data.sample import read_response


def r_squared(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    from sklearn.metrics import r2_score

    y, predicted, weight = _complete(estimator, X, y, sample_weight)
    return float(r2_score(y, predicted, sample_weight=weight))


def robust_score(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """Minus the median absolute error, for scikit-learn's `scoring=`."""
    from sklearn.metrics import median_absolute_error

    y, predicted, weight = _complete(estimator, X, y, sample_weight)
    return -float(median_absolute_error(y, predicted, sample_weight=weight))


def _complete(estimator: Any, X: Any, y: Any, weight: Any) -> tuple[np.ndarray, np.ndarray, Any]:
    predicted = np.asarray(estimator.predict(X))
    if (labels := getattr(estimator, "labels_", ())) and isinstance(labels[0], str):
        y = Column("y", "factor", "label", labels).encode(pd.Series(y))
    _, y = read_response(y, pd.RangeIndex(len(predicted)))
    if not (known := ~np.isnan(y + predicted)).any():
        raise ValueError(f"None of the {len(y)} rows has both a response and a prediction to score.")
    return y[known], predicted[known], None if weight is None else np.asarray(weight)[known]
