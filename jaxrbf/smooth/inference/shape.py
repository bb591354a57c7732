"""The shape of the errors, for prediction intervals: how far their quantiles lie from Student's."""

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr, ndtri, stdtrit

from jaxrbf.smooth.families.tails import attached, find_ends, histogram

DEVIATES = np.linspace(-5, 5, 101)  # of the normal, at whose probabilities quantiles are tabulated
_TESTED = np.array([-2, -1.5, -1, 1, 1.5, 2])
_CHANCE, _CLEAR = 2.0, 3.5  # standard errors by which a tested quantile differs
_LAST_ROWS = 2  # so many lie beyond the last quantile that is read from the rows
_BINS, _STEP = 8192, 1 / 512  # of the inverse hyperbolic sine of a residual


def departure(
    u: Float[np.ndarray, "rows"], count: np.ndarray, mass: np.ndarray, residual_df: float
) -> Float[np.ndarray, "deviates"]:
    """From the rows before any gap in a tail. It is 0 unless they are clearly not normal."""
    near = attached(u, find_ends(histogram(u, count)).errors)
    rows = count @ near
    index = (np.arcsinh(u) / _STEP + _BINS / 2 + 0.5).clip(0, _BINS - 1).astype(np.intp)
    shares = np.bincount(index, mass * near) / (mass @ near)
    filled = np.flatnonzero(shares)
    # A new row falls into each of the rows + 1 gaps between these alike.
    below = (rows * (np.cumsum(shares) - shares / 2)[filled] + 0.5) / (rows + 1)
    values = np.sinh((filled - _BINS / 2) * _STEP) * np.sqrt(count.sum() / residual_df)

    def seen(z: np.ndarray) -> np.ndarray:
        return np.interp(ndtr(z), below, values)

    def quantiles(z: np.ndarray) -> np.ndarray:
        """Beyond the rows, each tail goes on as an exponential one."""
        last = np.sign(z) * -ndtri(min(_LAST_ROWS / (rows + 1), 0.15))
        beyond = seen(last) + (seen(last) - seen(last / 2)) * (z**2 / (last**2 + 1e-9) - 1) / 0.75
        return np.where(abs(z) <= abs(last), seen(z), beyond)

    errors = np.sqrt(2 * np.pi * ndtr(_TESTED) * ndtr(-_TESTED) * np.exp(_TESTED**2) / rows)
    most = np.max(abs(quantiles(_TESTED) - _TESTED) / errors)
    trust = np.clip((most - _CHANCE) / (_CLEAR - _CHANCE), 0, 0.99)  # so that no interval is a point
    return trust * (quantiles(DEVIATES) - stdtrit(residual_df, ndtr(DEVIATES)))
