"""The estimator of Boente, Martinez and Salibian-Barrera (2017): one fit, and the refits of many folds."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxrbf.problem import Controls, Refits, Rows, Settings, Solution
from jaxrbf.rbf import polynomials
from jaxrbf.rbf.curves import LocalCurves, local_fits
from jaxrbf.rbf.derivatives import Local, Smoothing, centred, differentiable_curves
from jaxrbf.rbf.loop import converge
from jaxrbf.rbf.medians import box_medians
from jaxrbf.rbf.smoother import LocalPolynomials, degrees
from jaxrbf.rbf.windows import Windows, block_shape, place
from jaxrbf.robust.location import m_location
from jaxrbf.robust.losses import Loss
from jaxrbf.robust.scales import mad, median
from jaxrbf.runtime.implicit import with_derivative
from jaxrbf.runtime.mapping import each

MAX_ROWS = 50_000
_BLOCK_VALUES = 2**15  # in the blocks of all the folds that a CPU takes side by side


class _FoldUnits(NamedTuple):
    """The sweeps work on (y - origin) / scale."""

    origin: Array
    scale: Array  # 0 where it collapsed


class _Backfit(NamedTuple):
    intercept: Float[Array, ""]
    fitted: Float[Array, "rows"]
    terms: Smoothing
    fits: Local
    centring: Float[Array, "terms"]
    edf: Callable[[], Float[Array, "terms"]]  # which a fold does without
    sweeps: Int[Array, ""]
    converged: Bool[Array, ""]


def padded_size(rows: int) -> int:
    """Eight sizes to each doubling, since the cost is quadratic."""
    _check_size(rows)
    step = max(16, 2 ** (rows.bit_length() - 4))
    return min(rows + -rows % step, MAX_ROWS)


def solve(rows: Rows, bandwidth: Array | None, controls: Controls, settings: Settings) -> Solution:
    if bandwidth is None:
        raise ValueError(
            "method='rbf' chooses its bandwidths outside the compiled fit: pass them as numbers."
        )
    rows, bandwidth = jax.tree.map(jnp.asarray, (rows, bandwidth))
    windows = _windows(rows, bandwidth, settings)
    units = jax.tree.map(
        lambda field: field[0], _units(rows, rows.count[None], bandwidth, controls, settings)
    )
    fit = _backfit(rows, windows, units, bandwidth, controls, settings)
    scale, edf = controls.scale, fit.edf()
    if scale is None and settings.loss == "squared":
        scale = _residual_deviation(rows, fit.fitted, edf, units.scale)
    curves = LocalCurves(
        terms=fit.terms,
        fits=fit.fits,
        order=windows.order,
        centring=fit.centring,
        copies=rows.count,
        prob=rows.prob,
        scale=units.scale,
        tunings=jnp.array(polynomials.tunings(settings.loss, controls.tuning), rows.y.dtype),
        tolerance=jnp.array(controls.tol, rows.y.dtype),
        median_start=() if 0 in degrees(settings) else None,
    )
    return Solution(
        intercept=fit.intercept,
        curves=curves,
        scale=jnp.where(units.scale > 0, units.scale if scale is None else scale, 0),
        bandwidth=bandwidth,
        degree=fit.terms.degree,
        warp=jnp.zeros_like(bandwidth),
        edf=edf,
        n_iter=fit.sweeps,
        converged=fit.converged,
    )


def refit(
    rows: Rows, counts: Float[Array, "folds rows"], bandwidth: Array, controls: Controls, settings: Settings
) -> Refits:
    """`solve` for each fold, with the windows and the boxes of the scale found once.

    A row with count 0 still has its windows, so the sweeps predict it. No fold starts from the fit to all
    rows, through which a held-out row could pick among Tukey's minima and so leak into its own prediction.
    """
    windows = _windows(rows, bandwidth, settings)

    together = min(_BLOCK_VALUES // math.prod(block_shape(len(rows.y))), 8)

    def one(fold: tuple[Array, _FoldUnits]) -> Refits:
        count, units = fold
        fit = _backfit(rows._replace(count=count), windows, units, bandwidth, controls, settings)
        return Refits(fit.fitted, fit.converged)

    return each(one, (counts, _units(rows, counts, bandwidth, controls, settings)), together)


def _check_size(rows: int) -> None:
    if rows > MAX_ROWS:
        raise ValueError(
            f"method='rbf' takes time quadratic in the rows and stops at {MAX_ROWS:,}, but there are "
            f"{rows:,}: use the default method='smooth'."
        )


def _windows(rows: Rows, bandwidth: Array, settings: Settings) -> Windows:
    _check_size(len(rows.y))
    degree = max(degrees(settings))
    return each(lambda term: place(term[0], None, term[1], degree), lax.stop_gradient((rows.x.T, bandwidth)))


def _units(
    rows: Rows, counts: Float[Array, "folds rows"], bandwidth: Array, controls: Controls, settings: Settings
) -> _FoldUnits:
    """The scale is the MAD about local medians: a step function of the bandwidths, with derivative 0."""
    counts = lax.stop_gradient(counts)
    origin = lax.stop_gradient(jax.vmap(median, (None, 0))(rows.y, counts))
    if settings.loss == "squared":  # any unit gives the same fit
        distance = jnp.where(counts > 0, jnp.abs(rows.y - origin[:, None]), 0)
        return _FoldUnits(origin, lax.stop_gradient(distance.max(axis=1)))
    if controls.scale is not None:
        return _FoldUnits(origin, jnp.full_like(origin, controls.scale))
    local = box_medians(lax.stop_gradient(rows.x), rows.y, counts, lax.stop_gradient(bandwidth))
    return _FoldUnits(origin, jax.vmap(mad)(rows.y - local, counts))


def _backfit(
    rows: Rows, windows: Windows, units: _FoldUnits, bandwidth: Array, controls: Controls, settings: Settings
) -> _Backfit:
    has_scale = units.scale > 0
    response = has_scale * polynomials.in_scales(rows.y - units.origin, jnp.where(has_scale, units.scale, 1))
    smoother = LocalPolynomials(
        windows, *lax.stop_gradient((response, rows.count, rows.prob, controls)), settings
    )
    outcome = converge(smoother)
    stage = polynomials.stages(polynomials.tunings(settings.loss, controls.tuning))[-1]
    state = outcome.state.fits

    fits = jax.vmap(local_fits)(windows, state.coefficients, state.filled)
    whole = jnp.broadcast_to(response, state.components.shape)
    terms = Smoothing(rows.x.T, whole, bandwidth, jnp.array(degrees(settings), jnp.int32))
    curves = differentiable_curves(terms, fits, windows, state.coefficients, rows.count, rows.prob, stage)
    components, centring = centred(curves, rows.count)
    residual = response - components.sum(axis=0)
    # What each curve loses in centring is itself an estimate of the intercept.
    location = _location(residual, rows.count / rows.prob, state.centring.mean(), stage)
    intercept = jnp.where(has_scale, units.origin + units.scale * location, jnp.nan)
    fitted = intercept + units.scale * components.sum(axis=0)
    return _Backfit(
        intercept=intercept,
        fitted=jnp.where(jnp.isnan(fits.value).any(axis=0), jnp.nan, fitted),
        terms=terms._replace(response=residual + components),
        fits=fits,
        centring=centring,
        edf=partial(smoother.edf, outcome.state),
        sweeps=outcome.sweeps,
        converged=outcome.converged & has_scale & ~jnp.isnan(bandwidth).any(),
    )


def _location(values: Array, weight: Array, start: Array, stage: Loss) -> Float[Array, ""]:
    held = lax.stop_gradient
    location = m_location(held(values), held(weight), held(start), jnp.ones_like(start), held(stage))

    def newton_step(location: Array, values: Array, weight: Array, loss: Loss) -> Array:
        u = values - location
        curvature = held(jnp.sum(weight * loss.curvature(u)))
        slope = jnp.sum(weight * u * loss.weight(u))
        return location + slope / jnp.where(curvature > 0, curvature, jnp.inf)

    return with_derivative(location, newton_step, location, values, weight, stage)


def _residual_deviation(rows: Rows, fitted: Array, edf: Array, unit: Array) -> Float[Array, ""]:
    residual = polynomials.in_scales(
        jnp.where(jnp.isnan(fitted) & (rows.count == 0), 0, rows.y - fitted), unit
    )
    residual_df = jnp.maximum(rows.count.sum() - 1 - edf.sum(), 1)
    return unit * jnp.sqrt(jnp.sum(rows.count * residual**2) / residual_df + jnp.finfo(unit.dtype).eps ** 2)
