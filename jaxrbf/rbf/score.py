"""The published robust match of a mean squared error."""

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxrbf.robust.location import m_location, m_location_step
from jaxrbf.robust.losses import BREAKDOWN_TUNING, Tukey
from jaxrbf.robust.scales import m_scale, m_scale_step, mad, median
from jaxrbf.runtime.implicit import differentiable_fixed_point


def robust_square(
    errors: Float[Array, "rows"], weight: Float[Array, "rows"], scales: None
) -> Float[Array, ""]:
    """m^2 + s^2: m is Tukey's location at the scale of the MAD, and s the M-scale about m."""
    middle, spread = lax.stop_gradient(median(errors, weight)), mad(errors, weight)
    has_spread = spread > 0
    unit = jnp.where(has_spread, spread, 1)
    far, floor = 1e6, jnp.finfo(errors.dtype).eps
    u = jnp.clip(errors - middle, -far * unit, far * unit) / unit

    def step(point: tuple[Array, Array]) -> tuple[Array, Array]:
        location, scale = point
        return (
            m_location_step(u, weight, location, one, Tukey(Tukey.efficient)),
            m_scale_step(u - location, weight, scale),
        )

    values, count = lax.stop_gradient((u, weight))
    one = jnp.ones_like(unit)
    location = m_location(values, count, jnp.zeros_like(unit), one, Tukey(Tukey.efficient))
    scale = m_scale(values - location, count, one, BREAKDOWN_TUNING, 0.5, floor, floor**0.7)
    location, scale = differentiable_fixed_point(step, (location, scale))
    return jnp.where(has_spread, (middle + unit * location) ** 2 + (unit * scale) ** 2, middle**2)
