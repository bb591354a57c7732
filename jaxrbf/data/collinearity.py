"""Which columns are linear functions of one another.

A tolerance is the least eigenvalue of a correlation matrix, as a share of the largest.
"""

import numpy as np

from jaxrbf.data.spreads import centres_and_spreads
from jaxrbf.runtime.blocks import some_rows

SINGULAR = 1e-13  # below this, float64 cannot solve for the columns' coefficients
REPEATED = 1e-10  # also finds a copy that was rounded to float32 or to six digits
_BLOCK = 2048  # rows that stay in cache
_SPREAD_ROWS = 128
_INVOLVED = 1e-4  # the least part that a column has in a vanishing combination
_TRACE = 1e-100  # far below any tolerance, and still safe to square


def collinear_columns(x: np.ndarray, tolerance: float = SINGULAR, constant: bool = True) -> np.ndarray:
    """The indices of the columns with a combination that is constant, or else with one that is 0.

    `x` is rows x columns, and finite. Units and offsets do not matter, nor how wild a row is.
    """
    centres, spreads = centres_and_spreads(x, constant, _SPREAD_ROWS)

    def search(rows: np.ndarray) -> np.ndarray:
        blocks = (rows[start : start + _BLOCK] for start in range(0, len(rows), _BLOCK))
        moments = np.asarray(sum(_tamed_moments(block, centres, spreads, constant) for block in blocks))
        return singular_columns(moments, tolerance)

    found = search(x[some_rows(len(x), _BLOCK)])
    if len(found) and len(x) > _BLOCK:  # a sample of full rank settles it, but may miss a rare level
        found = search(x)
    return found[found < x.shape[1]]


def singular_columns(moments: np.ndarray, tolerance: float = SINGULAR) -> np.ndarray:
    """The same from the columns' cross products or covariances. A column of zeros is named alone."""
    lengths = np.sqrt(np.diag(moments))
    if not lengths.all():
        return np.flatnonzero(lengths == 0)[:1]
    values, vectors = np.linalg.eigh(moments / lengths / lengths[:, None])
    null = vectors[:, values < tolerance * values[-1]]
    return np.flatnonzero(np.linalg.norm(null, axis=1) > _INVOLVED)


@np.errstate(over="ignore", under="ignore")
def _tamed_moments(x: np.ndarray, centres: np.ndarray, spreads: np.ndarray, constant: bool) -> np.ndarray:
    """Cross products of rows shrunk to size 1. That keeps the rank, and no wild row drowns the others."""
    z = np.ones((x.shape[1] + constant, len(x)))
    np.subtract(x.T, centres[:, None], out=z[: x.shape[1]])
    z[: x.shape[1]] /= spreads[:, None]
    sizes = np.abs(z).max(axis=0, initial=1)
    if sizes.max() > 1 / _TRACE:  # a level that only a wild row has must not vanish with it
        z = np.nan_to_num(z)
        z = z / np.nan_to_num(sizes) + _TRACE * np.sign(z)
    else:
        z /= sizes
    return z @ z.T
