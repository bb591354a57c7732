"""Huber's and the MM-estimate of standardised data, from the start to the covariance."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxrbf.companions.multivariate.moments import BLOCK, Data
from jaxrbf.companions.multivariate.regression import REGRESSION, huber
from jaxrbf.companions.multivariate.s_estimates import Candidate, Criterion
from jaxrbf.companions.multivariate.s_search import continued, s_estimate
from jaxrbf.companions.multivariate.sandwich import ScaleEquation, sandwich
from jaxrbf.companions.multivariate.ties import find_ties
from jaxrbf.robust.losses import Huber, Tukey
from jaxrbf.runtime.blocks import some_rows
from jaxrbf.runtime.compiled import compiled

EXACT = 100  # roundings within which a row lies on the fit
# Tukey's constants for 50% breakdown and for 95% efficiency, to the digits that robustbase uses.
_S_TUNING, _M_TUNING = 1.54764, 4.685061
_NARROWEST_BEND = 0.3  # scales: inside a narrower one, too few rows lie to estimate the standard errors from
_UNTIED_PER_COEFFICIENT = 5  # with fewer untied rows, some wild line fits half of them by chance
_WARM_START_ROWS = 8 * BLOCK


class LinearFit(NamedTuple):
    found: Candidate
    errors: Float[np.ndarray, "padded"]
    covariance: Float[np.ndarray, "size size"]
    floor: float  # the size of rounding errors

    @property
    def exact(self) -> bool:
        return bool(self.found.is_exact(self.floor))

    @property
    def on_fit(self) -> Bool[np.ndarray, "padded"]:
        return np.abs(self.errors) <= EXACT * self.floor


def despite_ties(method: Callable[[Data, float, float], LinearFit], data: Data, floor: float) -> LinearFit:
    """The plain fit, unless ties in y may have shrunk its scale: then one whose scale leaves them out."""
    rows, size = int(data.count.sum()), len(data.x)
    y = np.asarray(data.y)[:rows]
    plain, ties = method(data, floor, 0.0), find_ties(y, size)
    if plain.exact:
        misled = ties.explain(y, plain.errors[:rows], plain.on_fit[:rows], size)
    else:
        misled = len(ties.shared) > 0
    if not misled:
        return plain
    untied = data.count * ~np.isin(np.asarray(data.y), ties.shared)
    return method(data._replace(untied=untied), floor, float(ties.least_scale))


def fit_huber(threshold: float | None, data: Data, floor: float, least_scale: float) -> LinearFit:
    fixed = np.nan if threshold is None else max(threshold, EXACT * floor)
    start, tolerance = np.zeros(len(data.x)), 1e-10
    if len(data.count) >= 8 * _WARM_START_ROWS:
        rows = some_rows(len(data.count), _WARM_START_ROWS)
        sample = jax.tree.map(lambda part: np.asarray(part)[..., rows], data)
        start = np.asarray(compiled(huber, sample, start, fixed, floor, least_scale, 1e-3).parameters)
        tolerance = 1e-7  # scales, which is far below the standard errors
    found = jax.device_get(compiled(huber, data, start, fixed, floor, least_scale, tolerance))
    scale, errors = float(found.scale), _errors(data, found)
    bend = max(Huber.efficient * scale if threshold is None else fixed, _NARROWEST_BEND * scale)
    # The median has no slope to estimate, so the smooth scale of the same breakdown point stands in for it.
    equation = _scale_equation(errors, scale, least_scale) if threshold is None else None
    covariance = compiled(sandwich, data, errors, Huber(bend), equation)
    return LinearFit(found, errors, np.asarray(covariance), floor)


def fit_mm(data: Data, floor: float, least_scale: float) -> LinearFit:
    def criterion(data: Data) -> Criterion:
        share = (1 - len(data.x) / float(data.scale_count.sum())) / 2
        return Criterion(_S_TUNING, share, floor, least_scale=least_scale)

    every_row = data._replace(untied=None)
    for_start = data if data.scale_count.sum() >= _UNTIED_PER_COEFFICIENT * len(data.x) else every_row
    start = s_estimate(REGRESSION, for_start, criterion(for_start))
    # Tied rows draw the line away from the start's rows, which a scale held at theirs would then reject.
    hold = data.untied is None
    efficient = criterion(every_row)._replace(hold_scale=hold, widening=_M_TUNING / _S_TUNING)
    found = continued(REGRESSION, data, efficient, start)
    scale, errors = float(found.scale), _errors(data, found)
    equation = _scale_equation(_errors(data, start) if hold else errors, scale, least_scale)
    covariance = compiled(sandwich, data, errors, Tukey(_M_TUNING * scale), equation)
    return LinearFit(found, errors, np.asarray(covariance), floor)


def _scale_equation(
    residuals: Float[np.ndarray, "padded"], scale: float, least: float
) -> ScaleEquation | None:
    """None for a scale at its least, which the residuals do not move."""
    return ScaleEquation(residuals, _S_TUNING * scale) if scale > 1.001 * least else None


def _errors(data: Data, candidate: Candidate) -> Float[np.ndarray, "padded"]:
    return np.asarray(data.y) - np.asarray(candidate.parameters) @ np.asarray(data.x)
