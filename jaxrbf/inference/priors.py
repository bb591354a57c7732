"""Each term's functions, from smooth to rough, with the penalty that stands for its smoothing bias."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxrbf.core.smooth import blend

# The bandwidth was itself estimated, so bands allow for a curve rougher than the fit.
_NARROWING = 0.7
_WIDEST = 0.6
_NEGLIGIBLE = 1e-3  # eigenvalues of a smoother below this add nothing to a band
_FEWEST = 16  # functions, for the test


class Prior(NamedTuple):
    functions: Float[np.ndarray, "nodes columns"]
    penalty: Float[np.ndarray, "columns"]


def term_prior(solution: Any, term: int, kind: str, x: np.ndarray, count: np.ndarray, size: int) -> Prior:
    curves = solution.curves
    z, excess = curves.coordinate[term].astype(float), curves.excess[term].astype(float)
    if kind == "linear":
        return Prior(z[:, None], np.zeros(1))
    if kind == "factor":
        levels = np.flatnonzero(np.bincount(x.astype(int), count))[1:]
        return Prior(np.eye(len(z))[:, levels], np.zeros(len(levels)))
    degree = max(1, int(solution.degree[term]))
    share = np.clip(_NARROWING * curves.share[term].astype(float), blend.finest(size, degree), _WIDEST)
    free = degree + 2
    values, vectors = np.linalg.eigh(blend.smoother(share, degree, size, np)[free:, free:])
    kept = max(_FEWEST, np.count_nonzero(values > _NEGLIGIBLE))
    values, vectors = np.clip(values[::-1][:kept], 1e-6, 1), vectors[:, ::-1][:, :kept]
    functions = blend.basis(z, excess, size, np)
    unpenalised = [*range(2, free), *([0] if excess.any() else [])]
    return Prior(
        np.hstack([functions[:, unpenalised], functions[:, free:] @ vectors]),
        np.r_[np.zeros(len(unpenalised)), 1 / values - 1],
    )
