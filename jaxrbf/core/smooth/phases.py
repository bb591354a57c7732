"""The way from a convex start to the loss that was asked for, and the scale that goes with each step."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxrbf.data.problem import Settings
from jaxrbf.robust.losses import HUBER, LOSSES, TUKEY, normal_mean
from jaxrbf.robust.scales import BREAKDOWN_TUNING

_NEAR_ABSOLUTE = 0.3  # Huber's constant for the start
_STRICT = 3.0  # Tukey's for the phase that sheds the outliers
_CORE_TUNING = 3.0  # and for the core scale
# The core's variance at the standard normal, where E u psi = E psi'.
_CORE_VARIANCE = normal_mean(TUKEY.curvature, _CORE_TUNING) / normal_mean(TUKEY.weight, _CORE_TUNING)
_CLIMBING_BIAS, _MOST_BIAS = 0.5, 0.7  # `most_bias` at the start, and later
_FAR = 1e9  # residuals beyond this many scales count as this many, for a robust loss


class Phase(NamedTuple):
    convex: Bool[Array, ""]  # Huber's loss and the M-scale, in place of the settings' loss and the core scale
    tuning: Float[Array, ""]
    # E psi' at the normal. With this on the penalty, a bandwidth means the same under every loss.
    stiffness: Float[Array, ""]
    most_bias: Float[Array, ""]  # in scales: where the smoother's bias is more, the scale gets slack


def phases(settings: Settings, dtype: jnp.dtype) -> Phase:
    """All of them, stacked."""
    steps = [("huber", _NEAR_ABSOLUTE, _CLIMBING_BIAS), ("tukey", _STRICT, _MOST_BIAS)]
    steps = steps[: {"squared": 0, "huber": 1, "tukey": 2}[settings.loss]]
    steps.append((settings.loss, settings.tuning, _MOST_BIAS if steps else jnp.inf))
    table = [(k, normal_mean(LOSSES[loss].curvature, k), bias) for loss, k, bias in steps]
    return Phase(jnp.arange(len(steps)) < min(1, len(steps) - 1), *jnp.asarray(table, dtype).T)


class Weighing(NamedTuple):
    residual: Float[Array, "rows"]  # in scales
    judged: Float[Array, "rows"]  # in scales widened by the slack
    weight: Float[Array, "rows"]
    curvature: Float[Array, "rows"]


def weigh(
    residual: Float[Array, "rows"], widening: Float[Array, "rows"], phase: Phase, settings: Settings
) -> Weighing:
    loss, u = LOSSES[settings.loss], residual / widening
    u = u if settings.loss == "squared" else jnp.clip(u, -_FAR, _FAR)
    return Weighing(
        u * widening,
        u,
        jnp.where(phase.convex, HUBER.weight(u, phase.tuning), loss.weight(u, phase.tuning)),
        jnp.where(phase.convex, HUBER.curvature(u, phase.tuning), loss.curvature(u, phase.tuning)),
    )


def scale_terms(
    u: Float[Array, "rows"], spent: Float[Array, ""], phase: Phase, settings: Settings
) -> list[Float[Array, "rows"]]:
    """Row terms a, b whose sums are equal at the right scale, and their derivatives in its logarithm.

    The core scale makes the Tukey-weighted variance of the residuals that of a normal. Outliers have
    no weight in it, so they do not inflate it as they do a MAD. `spent`, the degrees of freedom per row,
    comes off the rows that are kept: otherwise a flexible fit could pass through a few and reject the rest.
    """
    if settings.loss == "squared":
        return [u**2, jnp.ones_like(u) - spent, -2 * u**2, jnp.zeros_like(u)]

    def terms(u: Array) -> tuple[Array, Array]:
        weight = TUKEY.weight(u, _CORE_TUNING)
        a = jnp.where(phase.convex, TUKEY.rho(u, BREAKDOWN_TUNING), weight * u**2)
        return a, jnp.where(phase.convex, (1 - spent) / 2, (weight - spent) * _CORE_VARIANCE)

    values, slopes = jax.jvp(terms, (u,), (-u,))
    return [*values, *slopes]


def scale_factor(sums: Float[Array, "4"]) -> Float[Array, ""]:
    """A guarded Newton step for the scale, from the sums of `scale_terms`."""
    a, b = jnp.maximum(sums[:2], 1e-30)
    slope = jnp.clip(sums[3] / b - sums[2] / a, 0.7, 2)
    return jnp.exp(jnp.clip(jnp.log(a / b) / slope, -2, 1))
