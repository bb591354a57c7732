"""What repeated values of a response mean for the scale of a linear fit.

A line through them has residuals of 0, however noisy the data are. As in the additive model, a value that
many rows share is left out of the scale, and rounding to a lattice sets the least that the scale can be.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxrbf.smooth.families.gaussian import TIED

_MANY, _NEARLY_ALL = TIED
_ROWS_PER_VALUE = 3  # with fewer, the least gap between values is no lattice's step


class ResponseTies(NamedTuple):
    shared: Float[np.ndarray, "values"]  # the commonest first
    step: float  # of the lattice, or 0

    @property
    def least_scale(self) -> float:
        """The standard deviation of the error of rounding."""
        return self.step / 12**0.5

    def explain(
        self,
        y: Float[np.ndarray, "rows"],
        errors: Float[np.ndarray, "rows"],
        on_fit: Bool[np.ndarray, "rows"],
        size: int,
    ) -> bool:
        """Whether an exact fit is their doing: it is flat at a shared value, or misses rows by one step."""
        if on_fit.mean() >= _NEARLY_ALL:
            return False
        # Any `size` rows lie on some fit, so that many more do not make it sloped.
        level = np.isin(y[on_fit], self.shared[:1])
        flat = level.any() and level.sum() + size >= _NEARLY_ALL * len(level)
        return bool(flat or np.median(np.abs(errors[~on_fit])) < 1.5 * self.step)


def find_ties(y: Float[np.ndarray, "rows"], size: int) -> ResponseTies:
    """The commonest value if many rows hold it, and the next if many of the rest do: a floor and a ceiling.

    The second stays in the scale if too few rows would be left for `size` coefficients, or if many of those
    hold a third value, as on a lattice.
    """
    values, counts = np.unique(y, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:3]
    held = np.pad(counts[commonest], (0, 3 - len(commonest)))
    left = len(y) - np.cumsum(held)
    many = (held > _MANY * (held + left)) & (held > size)
    first = many[0] and held[0] < _NEARLY_ALL * len(y)
    second = first and many[1] and not many[2] and left[1] > 2 * size
    lattice = 1 < len(values) <= len(y) / _ROWS_PER_VALUE
    shared = values[commonest[: int(first) + int(second)]]
    return ResponseTies(shared, np.diff(values).min() if lattice else 0.0)
