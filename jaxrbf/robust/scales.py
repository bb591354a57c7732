"""Medians and robust scales of one weighted sample. A weight counts rows, so 0 removes one."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Float

from jaxrbf.robust.losses import BREAKDOWN_TUNING, Tukey

MAD_TO_SIGMA = 1.4826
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
    mean_rho = jnp.sum(count * Tukey(tuning).rho(residuals / scale)) / jnp.sum(count)
    return scale * jnp.sqrt(mean_rho / share)


class _Bracket(NamedTuple):
    low: Array
    high: Array
    guess: Array
    miss: Array  # how far the guess is from settled
    steps: Array


def m_scale(
    residuals: Float[Array, "rows"],
    count: Float[Array, "rows"],
    start: Float[Array, ""],
    tuning: ArrayLike,
    share: ArrayLike,
    floor: ArrayLike,
    tolerance: ArrayLike,
) -> Float[Array, ""]:
    """The s that solves mean rho(residual / s) = share, for Tukey's rho, or `floor` if that is larger.

    Newton's method on log s, inside a bracket: `m_scale_step` crawls from a start far off.
    """
    total = jnp.sum(count)

    def step(now: _Bracket) -> _Bracket:
        u = residuals * jnp.exp(-now.guess)
        excess = jnp.sum(count * Tukey(tuning).rho(u)) / total - share
        slope = 6 * jnp.sum(count * Tukey(tuning).weight(u) * jnp.clip(u / tuning, -1, 1) ** 2) / total
        low, high = jnp.where(excess > 0, now.guess, now.low), jnp.where(excess > 0, now.high, now.guess)
        reach = 2.0**now.steps
        moved = now.guess + jnp.clip(excess / jnp.maximum(slope, 1e-30), -reach, reach)
        moved = jnp.where((low <= moved) & (moved <= high), moved, (low + high) / 2)
        return _Bracket(low, high, moved, jnp.abs(moved - now.guess), now.steps + 1)

    low, high = jnp.log(floor), jnp.log(jnp.finfo(residuals.dtype).max) / 2
    first = _Bracket(
        low, high, jnp.clip(jnp.log(start), low, high), jnp.full_like(start, jnp.inf), jnp.array(0)
    )
    return jnp.exp(lax.while_loop(lambda b: (b.miss > tolerance) & (b.steps < _MAX_STEPS), step, first).guess)


def median_between(
    sizes: Float[Array, "rows"], used: Bool[Array, "rows"], low: Float[Array, ""], high: Float[Array, ""]
) -> Float[Array, ""]:
    """The exact median of the used sizes, given 0 <= low <= median <= high. No sort, so linear time.

    Floats from zero up are ordered as their bits are, so bisecting the bits ends within a word's length.
    """
    bits = jnp.dtype(f"int{8 * sizes.dtype.itemsize}")
    sizes = jnp.where(used, sizes, jnp.inf)
    total = jnp.sum(used, dtype=jnp.int32)

    def rank(cut: Array) -> Array:
        return jnp.sum(sizes <= cut.view(sizes.dtype), dtype=jnp.int32)

    def halve(bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = low + (high - low) // 2
        excess = rank(middle) - (total + 1) // 2
        return jnp.where(excess > 0, low, middle + (excess < 0)), jnp.where(excess < 0, high, middle)

    cut = lax.while_loop(lambda b: b[0] < b[1], halve, (low.view(bits), high.view(bits)))[1]
    under = sizes <= cut.view(sizes.dtype)
    lower, upper = jnp.max(jnp.where(under, sizes, 0)), jnp.min(jnp.where(under, jnp.inf, sizes))
    return jnp.where(rank(cut) > total // 2, lower, lower / 2 + upper / 2)
