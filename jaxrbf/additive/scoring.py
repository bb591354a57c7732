"""Scores of predictions that leave out incomplete rows, as a fit does. Higher is better."""

from typing import Any

import numpy as np
import pandas as pd

from jaxrbf.data.cells import label
from jaxrbf.data.columns import Column
from jaxrbf.data.sample import read_response


def r_squared(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    from sklearn.metrics import r2_score

    predicted = estimator.predict(X)
    y, predicted, weight = _complete(y, predicted, sample_weight, estimator.labels_)
    return float(r2_score(y, predicted, sample_weight=weight))


def robust_score(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """Minus the median absolute error, or for two labels minus the Brier score. For `scoring=`."""
    from sklearn.metrics import median_absolute_error

    if len(classes := getattr(estimator, "classes_", ())) == 2:
        labels, predicted = tuple(map(label, classes)), estimator.predict_proba(X)[:, 1]
    else:
        labels, predicted = getattr(_last_step(estimator), "labels_", ()), estimator.predict(X)
    y, predicted, weight = _complete(y, predicted, sample_weight, labels)
    if not labels:
        return -float(median_absolute_error(y, predicted, sample_weight=weight))
    span = 1 if isinstance(labels[0], str) else labels[1] - labels[0]  # two numbers keep their units
    return -float(np.average(((y - predicted) / span) ** 2, weights=weight))


def _last_step(estimator: Any) -> Any:
    """The estimator that predicts, within pipelines and searches."""
    if hasattr(estimator, "steps"):
        return _last_step(estimator[-1])
    return _last_step(estimator.best_estimator_) if hasattr(estimator, "best_estimator_") else estimator


def _complete(y: Any, predicted: Any, weight: Any, labels: tuple) -> tuple[np.ndarray, np.ndarray, Any]:
    predicted = np.asarray(predicted)
    if labels and isinstance(labels[0], str):
        y = Column("y", "factor", "label", labels).encode(pd.Series(np.ravel(np.asarray(y, object))))
    _, y = read_response(y, pd.RangeIndex(len(predicted)))
    if not (known := ~np.isnan(y + predicted)).any():
        raise ValueError(f"None of the {len(y)} rows has both a response and a prediction to score.")
    return y[known], predicted[known], None if weight is None else np.asarray(weight)[known]
