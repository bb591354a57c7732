"""The constants of the outlier identifier: the S-estimate's tuning, and the cut-off for its distances."""

from functools import cache

import jax
import numpy as np
from jax import Array
from jaxtyping import Float
from scipy.optimize import brentq
from scipy.stats import chi2

from jaxrbf.companions.multivariate.moments import Data
from jaxrbf.companions.multivariate.s_estimates import BATCH, Candidate, Criterion, descend
from jaxrbf.companions.multivariate.s_search import DEVICE_VALUES, rough_estimates, separate
from jaxrbf.companions.multivariate.scatter import SCATTER
from jaxrbf.companions.multivariate.standardised import as_data, pad, padded_size
from jaxrbf.runtime.compiled import compiled
from jaxrbf.runtime.mapping import on_cpu
from jaxrbf.runtime.stacks import unstacked

_SIMULATE_BELOW = 1000  # rows
ONE_MINIMUM = 8  # rows per column from which a search no longer changes the quantiles of clean samples
_SIMULATED_VALUES = 1_000_000
_FEWEST_REPLICATES, _MOST_REPLICATES, _MOST_SEARCHES = 500, 4000, 800
_AT_ONCE = 20  # on a CPU
_TAIL = 0.05


@cache
def scatter_criterion(columns: int, breakdown: float) -> Criterion:
    """The tuning for which mean rho is `breakdown` at the normal, so that the scatter is its covariance."""

    def mean_rho(tuning: float) -> float:
        # E[D^2k; D < c] is d (d + 2) ... (d + 2k - 2) times the chi-square probability with d + 2k degrees.
        degrees = columns + 2 * np.arange(4)
        moments = np.cumprod(degrees[:3] / tuning**2) * chi2.cdf(tuning**2, degrees[1:])
        return moments @ [3, -3, 1] + chi2.sf(tuning**2, columns)

    return Criterion(brentq(lambda c: mean_rho(c) - breakdown, 0.1, 10 * columns), breakdown, floor=1e-50)


def distances(x: Float[np.ndarray, "columns rows"], found: Candidate) -> Float[np.ndarray, "rows"]:
    centre, whitener = found.parameters
    return np.hypot.reduce(whitener @ (x - centre[:, None]), axis=0, initial=0) / float(found.scale)


def _descend_from_truth(
    x: Float[Array, "samples columns rows"], count: Float[Array, "rows"], criterion: Criterion
) -> Candidate:
    origin = SCATTER.origin(Data(x[0], count))
    return unstacked(
        jax.vmap(lambda sample: descend(Data(sample, count), criterion, origin, 1.0, SCATTER)), x
    )


def _estimates(x: Float[np.ndarray, "samples columns rows"], criterion: Criterion) -> list[Candidate]:
    _, columns, rows = x.shape
    if rows < ONE_MINIMUM * columns:
        return rough_estimates(SCATTER, [as_data(pad(sample), rows) for sample in x], criterion)
    return separate(jax.device_get(compiled(_descend_from_truth, pad(x), pad(np.ones(rows)), criterion)))


@cache
def _largest_distances(rows: int, columns: int, breakdown: float) -> Float[np.ndarray, "replicates"]:
    """In each of many clean normal samples. By affine equivariance, N(0, I) stands for every normal."""
    criterion = scatter_criterion(columns, breakdown)._replace(tolerance=3e-3)
    generator = np.random.default_rng([rows, columns])
    largest: list[float] = []
    most = _MOST_SEARCHES if rows < ONE_MINIMUM * columns else _MOST_REPLICATES
    replicates = int(np.clip(_SIMULATED_VALUES // (rows * columns), _FEWEST_REPLICATES, most))
    replicates -= replicates % _AT_ONCE
    room = max(DEVICE_VALUES // (BATCH * columns * padded_size(rows)), 1)
    width = _AT_ONCE if on_cpu() else min(room, replicates)
    while len(largest) < replicates:
        samples = generator.standard_normal((width, columns, rows))
        for x, found in zip(samples, _estimates(samples, criterion), strict=True):
            largest.append(distances(x, found).max())
    return np.array(largest[:replicates])


def cutoff(rows: int, columns: int, alpha: float, breakdown: float) -> float:
    """The distance that no row of a clean normal sample exceeds, with probability 1 - alpha."""
    if rows >= _SIMULATE_BELOW or columns == 0:
        return float(np.sqrt(chi2.isf(-np.expm1(np.log1p(-alpha) / rows), max(columns, 1))))
    largest = _largest_distances(rows, columns, breakdown)
    edge = np.quantile(largest, 1 - max(alpha, _TAIL))
    # Further out, a Pareto tail is steadier than the last few replicates, and reaches beyond them.
    exponent = np.mean(np.log(largest[largest > edge] / edge))
    return float(edge * max(_TAIL / alpha, 1) ** exponent)
