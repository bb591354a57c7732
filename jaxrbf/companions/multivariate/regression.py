"""Linear regression: Huber's estimate, and the model behind the S- and MM-estimates."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxrbf.companions.multivariate.moments import Data, gram, product, solve
from jaxrbf.companions.multivariate.s_estimates import UNDAMPED_STEPS, Candidate, SModel
from jaxrbf.robust.losses import Huber
from jaxrbf.robust.scales import median_between

_NORMAL_QUARTILE = 0.6745
_MAX_STEPS = 1000
_MAX_HALVINGS = 60


def residuals(data: Data, coefficients: Float[Array, "columns"]) -> Float[Array, "rows"]:
    assert data.y is not None
    return data.y - product(coefficients, data.x)


def _reweighted(data: Data, coefficients: Float[Array, "columns"], weights: Float[Array, "rows"]) -> Array:
    """Weighted least squares, solved for the change so that each step also mends the last one's rounding."""
    return coefficients + solve(
        gram(data.x, weights), product(data.x, weights * residuals(data, coefficients))
    )


REGRESSION = SModel(
    adds_constant=False,
    origin=lambda data: jnp.zeros(len(data.x)),
    misfit=lambda data, coefficients: jnp.abs(residuals(data, coefficients)),
    refit=_reweighted,
)


class _Newton(NamedTuple):
    coefficients: Float[Array, "columns"]
    residuals: Float[Array, "rows"]
    median: Float[Array, ""]  # of the absolute residuals
    scale: Float[Array, ""]
    hessian: Float[Array, "columns columns"]
    stale: Array  # whether the Hessian has stopped giving fast progress
    moved: Float[Array, ""]  # the most that a residual changed in the last step
    converged: Array
    steps: Array


def huber(
    data: Data,
    start: Float[Array, "columns"],
    threshold: float,
    floor: float,
    least_scale: float,
    tolerance: float,
) -> Candidate:
    """Huber's estimate at this threshold or, if it is NaN, at 1.345 * median |residual| / 0.6745.

    Newton's method reaches the fixed point of reweighting in far fewer passes over the data.
    """

    def bend(scale: Array) -> Array:
        return jnp.where(jnp.isnan(threshold), Huber.efficient * scale, threshold)

    def step(now: _Newton) -> _Newton:
        sizes = jnp.abs(now.residuals)
        reach = 1.001 * now.moved + floor  # the median moves no further than the residuals
        median = median_between(
            sizes, data.scale_count > 0, jnp.maximum(now.median - reach, 0), now.median + reach
        )
        scale = jnp.maximum(median / _NORMAL_QUARTILE, jnp.maximum(floor, least_scale))
        # In a small sample the scale and the fit can chase each other for ever.
        scale = jnp.where(now.steps < UNDAMPED_STEPS, scale, jnp.sqrt(scale * now.scale))
        k = bend(scale)

        def curvature() -> Array:
            # A little of the reweighting's matrix keeps the rank when few rows lie inside the threshold.
            inside = Huber(k).curvature(now.residuals)
            return gram(data.x, data.count * jnp.maximum(inside, 1e-3 * Huber(k).weight(now.residuals)))

        hessian = lax.cond(now.stale, curvature, lambda: now.hessian)
        score = product(data.x, data.count * jnp.clip(now.residuals, -k, k))
        direction = solve(hessian, score)
        shift = product(direction, data.x)

        def overshoots(length: Array) -> Array:
            # By the slope of the loss along the step: beside a wild row, its value has no digits left.
            slope = jnp.sum(data.count * jnp.clip(now.residuals - length * shift, -k, k) * shift)
            return (slope < -0.1 * product(score, direction)) & (length > 0.5**_MAX_HALVINGS)

        length = lax.while_loop(overshoots, lambda length: length / 2, jnp.array(1.0))
        whole = jnp.max(jnp.abs(shift))
        rescaled = jnp.abs(scale - now.scale) * (now.steps >= UNDAMPED_STEPS)
        return _Newton(
            coefficients=now.coefficients + length * direction,
            residuals=now.residuals - length * shift,
            median=median,
            scale=scale,
            hessian=hessian,
            stale=(length < 1) | (whole > 0.3 * now.moved) | (whole > k),
            moved=length * whole,
            converged=jnp.maximum(whole, rescaled)
            <= jnp.maximum(tolerance * jnp.minimum(scale, k), 0.1 * floor),
            steps=now.steps + 1,
        )

    zero, infinity = jnp.array(0.0), jnp.array(jnp.inf)
    first = _Newton(
        coefficients=start,
        residuals=residuals(data, start),
        median=zero,
        scale=infinity,
        hessian=jnp.eye(len(start)),
        stale=jnp.array(True),
        moved=infinity,
        converged=jnp.array(False),
        steps=jnp.array(0),
    )
    end = lax.while_loop(lambda now: ~now.converged & (now.steps < _MAX_STEPS), step, first)
    weights = data.count * Huber(bend(end.scale)).weight(end.residuals)
    return Candidate(end.coefficients, end.scale, weights, end.converged, end.steps)
