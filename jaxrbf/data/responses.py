"""What each family takes for a response."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxrbf.runtime.backends import Array

_COUNTS = lambda y: y >= 0, "whole numbers from 0 up"
RANGES: dict[str, tuple[Callable[[Array], Array], str]] = {
    "binomial": (lambda y: (y >= 0) & (y <= 1), "two labels, or shares from 0 to 1"),
    "poisson": _COUNTS,
    "negative_binomial": _COUNTS,
    "gamma": (lambda y: y > 0, "numbers above 0"),
}


def check_response(family: str, y: np.ndarray, weight: np.ndarray | None, name: str, labels: Any) -> None:
    """Rows with no y or no weight are passed over."""
    within, rule = RANGES[family]
    used = ~np.isnan(y) if weight is None else ~np.isnan(y) & (weight > 0)
    whole = y == np.round(y)
    refused = used & ~(within(y) & (whole | (RANGES[family] is not _COUNTS)))
    if family == "binomial" and weight is None and not refused.any():
        refused, rule = used & ~whole, "two labels, or shares with their trials as sample weights"
    if refused.any():
        row = int(refused.argmax())
        raise ValueError(
            f"family={family!r} takes {rule}, but column {name!r} has {y[row]:g} in row {labels[row]}."
        )


def are_counts(y: np.ndarray) -> bool:
    return bool(((y >= 0) & (y == np.round(y))).all())


def as_two_values(y: np.ndarray, family: str) -> tuple[np.ndarray, tuple[float, ...]]:
    """As 0 and 1, with what these stand for; or as it is. Under the binomial, shares stay shares."""
    if len(np.unique(y[:8])) > 2:
        return y, ()
    low, high = float(y.min()), float(y.max())
    shares = family == "binomial" and 0 <= low <= high <= 1 and (low, high) != (0, 1)
    if shares or low == high or ((y != low) & (y != high)).any():
        return y, ()
    return (y == high).astype(float), (low, high)
