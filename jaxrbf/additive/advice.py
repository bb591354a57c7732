"""Whether a response that was fitted as Gaussian would fit clearly better under a family.

Nothing is fitted again. Each family gets the Gaussian fit for its mean, and its likeliest dispersion.
"""

from collections.abc import Iterator

import numpy as np

from jaxrbf.robust.losses import Squared
from jaxrbf.smooth.families import Gamma, NegativeBinomial
from jaxrbf.smooth.families.exponential import Observed

_ROWS, _FEWEST = 2000, 30
_CAP = 16.0  # in -2 log likelihood, over a typical row's: an outlier costs every model the same
_CLEAR, _CLEAR_PER_ROW = 16.0, 0.03
_PER_VARYING = 4.0  # what a term along which the noise varies costs
_DISPERSIONS = np.r_[0, 1.6 ** np.arange(-12, 5)]  # as multiples of a first guess, beside the typical noise
_CONTINUOUS = 20  # counts whose variance is this many times Poisson's are as well taken for amounts


def better_family(
    y: np.ndarray, fitted: np.ndarray, scales: np.ndarray, flagged: np.ndarray, varying: int
) -> Iterator[str]:
    """`scales` are the rows', and `varying` counts the terms along which they vary."""
    whole, least = bool((y == y.round()).all()), y.min()
    if len(y) < _FEWEST or least < 0 or not (whole or least > 0) or flagged.all():
        return
    some = slice(None, None, -(-len(y) // _ROWS))
    y, fitted, scales, kept = y[some].clip(0, 1e100), fitted[some], scales[some], ~flagged[some]
    # A sum of curves may dip below 0, and under skew it is the typical value.
    lowest = kept & (fitted <= np.quantile(fitted[kept], 0.2))
    mean = np.maximum(fitted, np.mean(y[lowest]) / 2 + 1e-3 * whole)
    link = np.log(mean * np.mean(np.minimum(y / mean, 10)[kept]) + 1e-300)
    guess = 4 * np.mean(((y - fitted) / mean)[kept] ** 2) + 1e-12
    dispersions, widths = guess * _DISPERSIONS[:, None], 1.2 ** np.arange(-2, 9)[:, None]

    def normal(deviations: np.ndarray) -> np.ndarray:
        """Rounding to whole numbers is part of the noise."""
        variance = (widths * deviations) ** 2 + whole / 6
        return np.log(2 * np.pi * variance) + np.minimum((y - fitted) ** 2 / variance, 1e6)

    constant, uneven = normal(np.exp(np.log(scales).mean(keepdims=True))), normal(scales)
    costs = _costs(NegativeBinomial if whole else Gamma, y, link, dispersions)
    cap = np.median(uneven[2]) + _CAP
    totals = [np.minimum(table, cap).sum(axis=1) for table in (costs, constant, uneven)]
    best, flat, flexible = (total.min() for total in totals)
    if best > min(flat - _CLEAR - _CLEAR_PER_ROW * len(y), flexible + _PER_VARYING * varying):
        return
    excess = dispersions[totals[0].argmin(), 0] * np.exp(link).mean()
    name = "poisson" if excess < 0.25 else "negative_binomial"
    if not whole or (least > 0 and excess > _CONTINUOUS):
        name = "gamma"
    kind = "positive" if name == "gamma" else "a count"
    yield f"The response is {kind}, and fits clearly better with family={name!r}."


def _costs(
    family: type[Gamma | NegativeBinomial], y: np.ndarray, link: np.ndarray, dispersions: np.ndarray
) -> np.ndarray:
    """-2 log likelihood of each row, under each dispersion."""
    one, rows = np.ones(()), Observed(y, 0, None)
    tried = family.typical(Squared(one), np.median(link), one, np.False_)._replace(dispersion=dispersions)
    return tried.residuals(rows, link).deviance ** 2 + tried.normaliser(rows) + tried.constant(y)
