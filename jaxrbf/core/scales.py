"""Robust locations and scales of one weighted sample. A weight counts rows, so 0 removes one."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxrbf.core.losses import TUKEY, Loss

MAD_TO_SIGMA = 1.4826
BREAKDOWN_TUNING = 1.5476  # Tukey's constant for which mean rho = 1/2 at the standard normal
_MAX_STEPS = 500


def median(values: Float[Array, "rows"], count: Float[Array, "rows"]) -> Float[Array, ""]:
    """The exact median, as if each value stood `count` times."""
    ordered, counts = lax.sort((values, count), num_keys=1)
    below = jnp.cumsum(counts)
    half = below[-1] / 2
    return ordered[jnp.argmax(below >= half)] / 2 + ordered[jnp.argmax(below > half)] / 2


def mad(values: Float[Array, "rows"], count: Float[Array, "rows"]) -> Float[Array, ""]:
    """The median absolute deviation about the median, scaled to estimate a normal's sigma."""
    return MAD_TO_SIGMA * median(jnp.abs(values - median(values, count)), count)


def m_scale_step(
    residuals: Float[Array, "rows"],
    count: Float[Array, "rows"],
    scale: Float[Array, ""],
    tuning: ArrayLike = BREAKDOWN_TUNING,
    share: ArrayLike = 0.5,
) -> Float[Array, ""]:
    """One step toward the s that solves mean rho(residual / s) = share, for Tukey's rho."""
    mean_rho = jnp.sum(count * TUKEY.rho(residuals / scale, tuning)) / jnp.sum(count)
    return scale * jnp.sqrt(mean_rho / share)


def m_location_step(
    values: Float[Array, "rows"],
    count: Float[Array, "rows"],
    location: Float[Array, ""],
    scale: Float[Array, ""],
    loss: Loss,
    tuning: ArrayLike,
) -> Float[Array, ""]:
    """One reweighted mean. It stays put where every row has weight 0."""
    weight = count * loss.weight((values - location) / scale, tuning)
    total = jnp.sum(weight)
    return location + jnp.sum(weight * (values - location)) / jnp.where(total > 0, total, 1)


def m_location(
    values: Float[Array, "rows"],
    count: Float[Array, "rows"],
    start: Float[Array, ""],
    scale: Float[Array, ""],
    loss: Loss,
    tuning: ArrayLike,
) -> Float[Array, ""]:
    """The M-estimate of location that reweighting reaches from `start`."""
    tolerance = jnp.finfo(values.dtype).eps ** 0.7 * scale

    def unsettled(state: tuple[Array, Array, Array]) -> Array:
        _, change, steps = state
        return (change > tolerance) & (steps < _MAX_STEPS)

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        location, _, steps = state
        moved = m_location_step(values, count, location, scale, loss, tuning)
        return moved, jnp.abs(moved - location), steps + 1

    return lax.while_loop(unsettled, step, (start, jnp.full_like(start, jnp.inf), jnp.array(0)))[0]
