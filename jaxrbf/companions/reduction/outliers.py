"""`identify_outliers`: rows far from an S-estimate of location and scatter (after Becker and Gather 1999)."""

import warnings
from numbers import Real
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxrbf.companions.multivariate.covariates import Covariates, as_column, read_covariates, require_rows
from jaxrbf.companions.multivariate.moments import Data
from jaxrbf.companions.multivariate.s_estimates import Candidate, Criterion
from jaxrbf.companions.multivariate.s_search import s_estimate, search_order
from jaxrbf.companions.multivariate.scatter import SCATTER
from jaxrbf.companions.multivariate.standardised import as_data, check_rank, pad, quoted, standardise
from jaxrbf.companions.reduction.calibration import ONE_MINIMUM, cutoff, distances, scatter_criterion
from jaxrbf.data.collinearity import singular_columns

_TIED = 0.45  # the share of equal values from which a column counts as a dummy
_BREAKDOWNS = (0.5, 0.25)
_TAKEN_IN = 0.1  # the weight from which a row counts as inside an estimate
_LARGEST_CLUSTER = 0.3  # a larger share of the rows is rather a part of the population
_FLAT = 1e-20  # a variance of standardised values that is no more than rounding


class Identification(NamedTuple):
    """`outliers` is `distances > cutoff`. The distances are Mahalanobis distances, not squared."""

    outliers: Bool[np.ndarray, "rows"]
    distances: Float[np.ndarray, "rows"]
    cutoff: float
    location: Float[np.ndarray, "columns"]
    scatter: Float[np.ndarray, "columns columns"]


class _SEstimate(NamedTuple):
    location: Float[np.ndarray, "columns"]
    scatter: Float[np.ndarray, "columns columns"]
    distances: Float[np.ndarray, "rows"]
    breakdown: float


def identify_outliers(X: Any, alpha: float = 0.05) -> Identification:
    """Flag all outlying rows at once. A clean normal sample has any flag with probability `alpha`."""
    with jax.enable_x64(True):
        found, spread = identify(read_covariates(as_column(X)), alpha)
    return found._replace(scatter=found.scatter * spread * spread[:, None])


def identify(covariates: Covariates, alpha: float) -> tuple[Identification, Float[np.ndarray, "columns"]]:
    """The scatter is that of the columns divided by the returned spreads, where it cannot overflow."""
    if not isinstance(alpha, Real) or not 0 < float(alpha) < 1:
        raise ValueError(f"alpha must lie between 0 and 1, not {alpha!r}.")
    (rows, columns), names = covariates.x.shape, np.array(covariates.names, object)
    require_rows(rows, 2 * columns + 1, f"a robust scatter of {columns} columns")
    check_rank(covariates.x, covariates.names, centred=True)
    order = search_order(*covariates.x.T)
    standard = standardise(covariates.x[order])
    z = standard.values[:, :rows]

    tied = np.array([_mostly_one_value(column) for column in z])
    if tied.any():
        warnings.warn(
            f"Columns {quoted(list(names[tied]))} mostly hold one value, as dummies do, so they have no "
            "robust scatter and are checked only for wild values.",
            stacklevel=3,
        )
    estimate = _s_estimate(z[~tied], list(names[~tied]))
    far = np.empty(rows)
    far[order] = np.maximum(estimate.distances, np.abs(z[tied]).max(axis=0, initial=0))
    limit = cutoff(rows, len(estimate.location), float(alpha), estimate.breakdown)
    location, scatter = _with_tied_columns(estimate, z[:, far[order] <= limit], tied)
    found = Identification(far > limit, far, limit, standard.centre + standard.spread * location, scatter)
    return found, standard.spread


def _mostly_one_value(column: Float[np.ndarray, "rows"]) -> bool:
    candidates = np.quantile(column, [1 / 3, 2 / 3], method="nearest")
    return any(np.mean(column == value) >= _TIED for value in candidates)


def _s_estimate(z: Float[np.ndarray, "columns rows"], names: list[str]) -> _SEstimate:
    """Rows on one hyperplane flatten the estimate once the others are few enough to count as outliers."""
    if not names:
        return _SEstimate(np.zeros(0), np.zeros((0, 0)), np.zeros(z.shape[1]), _BREAKDOWNS[0])
    data = as_data(pad(z), z.shape[1])
    flat = ""
    for breakdown in _BREAKDOWNS:
        found = _unmasked(data, scatter_criterion(len(z), breakdown))
        root = float(found.scale) * np.linalg.inv(found.parameters.whitener)
        weights = found.weights[: z.shape[1]]
        moments = np.atleast_2d(np.cov(z, aweights=weights, ddof=0))
        dependent = singular_columns(moments * (np.diag(moments) > _FLAT))
        if not len(dependent):
            if flat:
                warnings.warn(
                    f"{flat}, so the estimate withstands only {breakdown:.0%} of outliers.", stacklevel=4
                )
            far = distances(z, found)
            return _SEstimate(found.parameters.centre, root @ root.T, far, breakdown)
        flat = f"Columns {quoted([names[j] for j in dependent])} are collinear in most of the rows"
    raise ValueError(f"{flat}, so their robust scatter is singular: leave one of them out.")


def _unmasked(data: Data, criterion: Criterion) -> Candidate:
    """The S-estimate, unless it has stretched over a cluster that the minimum nearest the medians rejects.

    With many columns, taking in a distant cluster can cost less volume than leaving it out.
    """
    columns, rows = len(data.x), data.count.sum()
    best = s_estimate(SCATTER, data, criterion)
    if rows < ONE_MINIMUM * columns:  # where clean samples, too, have several minima
        return best
    central = s_estimate(SCATTER, data, criterion, searches=False)
    exposed = np.sum((central.weights == 0) & (best.weights > _TAKEN_IN))
    hidden = np.sum((best.weights == 0) & (central.weights > _TAKEN_IN))
    return central if 4 * hidden < exposed <= _LARGEST_CLUSTER * rows else best


def _with_tied_columns(
    estimate: _SEstimate, clean: Float[np.ndarray, "columns kept"], tied: Bool[np.ndarray, "columns"]
) -> tuple[Float[np.ndarray, "columns"], Float[np.ndarray, "columns columns"]]:
    """Extend the estimate through the regression of the tied columns on the others, in the unflagged rows."""
    if not tied.any():
        return estimate.location, estimate.scatter
    mean = clean.mean(axis=1)
    centred = clean - mean[:, None]
    slopes = np.eye(len(tied))[:, ~tied]
    slopes[tied] = np.linalg.lstsq(centred[~tied].T, centred[tied].T)[0].T
    errors = centred - slopes @ centred[~tied]
    location = mean + slopes @ (estimate.location - mean[~tied])
    return location, slopes @ estimate.scatter @ slopes.T + errors @ errors.T / clean.shape[1]
