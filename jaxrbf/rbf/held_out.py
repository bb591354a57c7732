"""Each row's prediction without that row, by one Newton step on the backfitting equations.

The change in a curve is smooth. So it is found in the windows of a few rows, the knots, and taken as
linear between them, which keeps the system small whatever the number of rows.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxrbf.problem import Controls, Rows, Settings
from jaxrbf.rbf import polynomials
from jaxrbf.rbf.derivatives import Local, Smoothing, Window
from jaxrbf.robust.leverage import without_own_row
from jaxrbf.robust.losses import Loss
from jaxrbf.runtime.backends import ridge
from jaxrbf.runtime.in_jax import general_inverse


class _Interpolant(NamedTuple):
    between: Float[Array, "rows knots"]  # interpolates
    leverages: Float[Array, "knots rows"]  # the derivatives of the knots' values in the rows' responses,
    influences: Float[Array, "knots rows"]  # and in the logs of their weights
    alone: Bool[Array, "rows"]  # in its window
    missed: Bool[Array, "rows"]  # the knots around it are more than a bandwidth apart


def held_out(rows: Rows, solution: Any, controls: Controls, settings: Settings) -> Float[Array, "rows"]:
    """The scale is held. Negative curvature counts as none. A row that is alone in a window gets NaN."""
    curves, weight = solution.curves, rows.count / rows.prob
    stage, size = polynomials.stages(curves.tunings)[-1], min(settings.sizes[0], len(weight))
    of_term = partial(_interpolant, weight=weight, stage=stage, size=size)
    interpolant = jax.vmap(of_term)(curves.terms, curves.fits)
    fitted = solution.intercept + curves.components(rows.x).sum(axis=1)
    known = jnp.isfinite(fitted) & (curves.scale > 0)
    fitted, scale = jnp.where(known, fitted, 0), jnp.where(curves.scale > 0, curves.scale, 1)
    # The intercept is a location: one more window, which holds every row.
    u = polynomials.in_scales(rows.y - fitted, scale)
    curvature = weight * jnp.maximum(stage.curvature(u), 0)
    share, influence = (part / curvature.sum() for part in (curvature, weight * u * stage.weight(u)))

    between = jnp.concatenate(interpolant.between, axis=1)
    between -= share @ between
    leverages, influences = jnp.concatenate(interpolant.leverages), jnp.concatenate(interpolant.influences)
    knot_terms = jnp.arange(len(influences)) // size
    others = jnp.where(knot_terms == knot_terms[:, None], 0, (1 - ridge(u.dtype)) * leverages @ between)
    response = (between @ general_inverse(jnp.eye(len(knot_terms), dtype=u.dtype) + others)).T
    leverage = jnp.where(interpolant.missed.any(axis=0), 1, share + jnp.sum(response * leverages, axis=0))
    influence += jnp.sum(response * influences, axis=0)
    predicted = without_own_row(fitted, scale * influence, leverage)
    return jnp.where(known & ~interpolant.alone.any(axis=0), predicted, jnp.nan)


def _interpolant(
    term: Smoothing, fits: Local, weight: Float[Array, "rows"], stage: Loss, size: int
) -> _Interpolant:
    x, used, bandwidth = lax.stop_gradient((term.x, weight > 0, term.bandwidth))
    ordered, order = lax.sort_key_val(jnp.where(used, x, jnp.inf), jnp.arange(len(x), dtype=jnp.int32))
    gaps = jnp.nan_to_num(jnp.diff(ordered, prepend=-jnp.inf, append=jnp.inf), nan=jnp.inf, posinf=jnp.inf)
    alone = used & jnp.zeros_like(used).at[order].set(jnp.minimum(gaps[:-1], gaps[1:]) >= bandwidth)
    knots = order[_spaced(jnp.where(gaps < jnp.inf, gaps, 0), used.sum(), size)]

    place = jnp.interp(x, x[knots], jnp.arange(size, dtype=x.dtype))
    left = jnp.minimum(place.astype(jnp.int32), size - 2)
    missed = (place % 1 > 0) & (x[knots[left + 1]] - x[knots[left]] > bandwidth)
    between = jnp.maximum(1 - jnp.abs(place[:, None] - jnp.arange(size, dtype=x.dtype)), 0)

    def derivatives(row: Int[Array, ""]) -> tuple[Array, Array]:
        window = Window.at(term, weight, stage, term.x[row], fits.centre[row], fits.coefficients[:, row])
        return window.derivatives()

    return _Interpolant(between, *jax.vmap(derivatives)(knots), alone, missed)


def _spaced(gaps: Float[Array, "rows+1"], used: Int[Array, ""], size: int) -> Int[Array, "knots"]:
    """Ranks, closer in x where the rows are and closer in rank where they are not. A far row is a knot."""
    claim = jnp.sqrt(gaps[:-1]) + jnp.sqrt(gaps[1:])
    for _ in range(4):
        claim = jnp.minimum(claim, claim.sum() / (size / 2))
    through = jnp.cumsum(claim)
    inner = jnp.sum(through[:, None] < through[-1] * (jnp.arange(size - 2) + 0.4987) / (size - 2), axis=0)
    return jnp.minimum(jnp.concatenate([inner[:1] * 0, inner, used[None]]), used - 1)
