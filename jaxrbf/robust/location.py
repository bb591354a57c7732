"""The M-estimate of location of one weighted sample, in NumPy or JAX."""

from jaxtyping import Float

from jaxrbf.robust.losses import Loss
from jaxrbf.runtime.backends import Array, backend

_MAX_STEPS = 500


def m_location_step(
    values: Float[Array, "rows"],
    count: Float[Array, "rows"],
    location: Float[Array, ""],
    scale: Float[Array, ""],
    loss: Loss,
) -> Float[Array, ""]:
    """One reweighted mean. It stays put where every row has weight 0."""
    xp = backend(values).xp
    weight = count * loss.weight((values - location) / scale)
    total = xp.sum(weight)
    return location + xp.sum(weight * (values - location)) / xp.where(total > 0, total, 1)


def m_location(
    values: Float[Array, "rows"],
    count: Float[Array, "rows"],
    start: Float[Array, ""],
    scale: Float[Array, ""],
    loss: Loss,
) -> Float[Array, ""]:
    """The M-estimate of location that reweighting reaches from `start`."""
    ops = backend(values)
    xp = ops.xp
    tolerance = xp.finfo(values.dtype).eps ** 0.7 * scale

    def unsettled(state: tuple[Array, Array, Array]) -> Array:
        _, change, steps = state
        return (change > tolerance) & (steps < _MAX_STEPS)

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        location, _, steps = state
        moved = m_location_step(values, count, location, scale, loss)
        return moved, xp.abs(moved - location), steps + 1

    return ops.while_loop(unsettled, step, (start, xp.full_like(start, xp.inf), xp.array(0)))[0]
