"""The boxplot rule, for rows that carry counts."""

from collections.abc import Sequence

import numpy as np

_WHISKER = 1.5


def beyond_whiskers(values: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Tukey's rule, with his hinges for the quartiles, as in R's `boxplot`."""
    count = _at_least_1(count)
    total = count.sum()
    depth = np.floor((total + 3) / 2) / 2
    low, high = _order_statistics(values, count, [depth, total + 1 - depth])
    return (values < low - _WHISKER * (high - low)) | (values > high + _WHISKER * (high - low))


def median(values: np.ndarray, count: np.ndarray) -> float:
    count = _at_least_1(count)
    return _order_statistics(values, count, [(count.sum() + 1) / 2])[0]


def _at_least_1(count: np.ndarray) -> np.ndarray:
    """Ranks are whole, and weights may be in any unit."""
    return count / min(count.min(), 1)


def _order_statistics(values: np.ndarray, count: np.ndarray, ranks: Sequence[float]) -> np.ndarray:
    """The values at these ranks from 1, as if each stood `count` times. A half rank gives a midpoint."""
    whole = np.stack([np.floor(ranks), np.ceil(ranks)])
    if (count == 1).all():
        index = whole.astype(int) - 1
        return np.partition(values, index.ravel())[index].mean(axis=0)
    order = np.argsort(values)
    index = np.minimum(np.searchsorted(np.cumsum(count[order]), whole), len(values) - 1)
    return values[order[index]].mean(axis=0)
