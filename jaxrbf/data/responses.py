"""What each family takes for a response."""

from typing import Any

import numpy as np

from jaxrbf.smooth.families import FAMILIES


def check_response(family: str, y: np.ndarray, weight: np.ndarray | None, name: str, labels: Any) -> None:
    """Rows with no y or no weight are passed over."""
    used = np.flatnonzero(~np.isnan(y) if weight is None else ~np.isnan(y) & (weight > 0))
    refused, rule = FAMILIES[family].refused(y[used], is_weighted=weight is not None)
    if refused.any():
        row = int(used[refused.argmax()])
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
