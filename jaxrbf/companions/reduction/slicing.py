"""Slices of the response, and Li's test for the number of directions."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.stats import chi2

_LEVEL = 0.05


def slice_labels(y: Float[np.ndarray, "rows"], slices: int) -> Int[np.ndarray, "rows"]:
    """Each row's slice. Equal responses are never separated, so the number of slices may differ."""
    _, inverse, counts = np.unique(y, return_inverse=True, return_counts=True)
    if len(counts) <= slices:
        return inverse
    rows_through, size = np.cumsum(counts), len(y) // slices
    last_values, taken = [], 0
    while len(y) - taken > 2:  # one or two rows left over join the last slice
        last_values.append(min(int(np.searchsorted(rows_through, taken + size)), len(counts) - 1))
        taken = rows_through[last_values[-1]]
    return np.searchsorted(last_values[:-1], inverse)


class DimensionTest(NamedTuple):
    """Entry k tests that there are k directions, against more."""

    statistic: Float[np.ndarray, "tests"]
    df: Int[np.ndarray, "tests"]
    p_value: Float[np.ndarray, "tests"]

    @property
    def dimension(self) -> int:
        """The first k that is not rejected at 5%."""
        return int(np.argmax([*(self.p_value > _LEVEL), True]))


def dimension_test(eigenvalues: Float[np.ndarray, "columns"], rows: int, slices: int) -> DimensionTest:
    k = np.arange(min(len(eigenvalues), slices - 1))
    statistic = rows * np.cumsum(eigenvalues[::-1])[::-1][k]
    df = (len(eigenvalues) - k) * (slices - k - 1)
    return DimensionTest(statistic, df, chi2.sf(statistic, df))
