"""A small level may be far noisier than the fit could find out. Its band allows for the chance of that."""

import numpy as np
from jaxtyping import Float, Int
from scipy.special import ndtr, softmax, stdtr

from jaxrbf.robust.outliers import CUTOFF

_SMALL = 64  # rows
_RATIOS = np.array([1, 2, 3, 4.5, 7, 10, 15])  # of a level's noise to that by which it was standardised
_NOISIER = 0.1  # the prior chance of a ratio above 1
_PRIOR = np.r_[1 - _NOISIER, _NOISIER / _RATIOS[1:] / (1 / _RATIOS[1:]).sum()]
_EDGES = np.r_[0, 1, 2, 3 * 1.5 ** np.arange(8), np.inf]  # of classes of residuals, in scales
_PRIOR_ROWS = 30  # of Student's t with 4 degrees of freedom, which join the other levels' rows


def variance_ratios(
    level: Int[np.ndarray, "rows"], u: Float[np.ndarray, "rows"], count: np.ndarray
) -> Float[np.ndarray, "levels"]:
    """Posterior means. A level's residuals are like the others', outliers included, or else wider."""
    rows, classes = np.bincount(level, count), len(_EDGES) - 1
    if rows.min() > _SMALL:
        return np.ones(len(rows))
    cell = level * classes + _EDGES[1:-1].searchsorted(abs(u))
    counts = np.bincount(cell, count, len(rows) * classes).reshape(-1, classes)
    usual = counts.sum(axis=0) - counts + _PRIOR_ROWS * 2 * np.diff(stdtr(4, _EDGES))
    usual /= usual.sum(axis=1, keepdims=True)
    bad = usual[:, _EDGES[:-1] >= CUTOFF].sum(axis=1, keepdims=True) + 0.01
    wider = ((1 - bad) * 2 * np.diff(ndtr(_EDGES / ratio)) + bad * usual for ratio in _RATIOS[1:])
    likelihood = (counts * np.log([usual, *wider])).sum(axis=2).T
    # The level's effect was fitted to these rows. Integrating it out gives one factor of the ratio.
    means = softmax(likelihood + np.log(_PRIOR * _RATIOS), axis=1) @ _RATIOS**2
    return np.where((rows > 1) & (rows <= _SMALL), means, 1)
