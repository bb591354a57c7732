"""The core scale, at which the Tukey-weighted variance of the residuals is that of a normal.

Outliers have no weight in it, so they do not inflate it as they do a MAD. But it shrinks into the peak of
skewed errors. For those it has an M-scale as its floor.
"""

import math

from jaxtyping import Float

from jaxrbf.robust.losses import Tukey, normal_mean
from jaxrbf.runtime.backends import Array, backend

_CORE = 3.0
_VARIANCE = Tukey(_CORE).mean_curvature() / normal_mean(lambda u: Tukey(_CORE).weight(u))
WIDE_TUNING = 4.0
_WIDE_LOG_LOSS = math.log(normal_mean(lambda u: Tukey(WIDE_TUNING).rho(u)))
_SLOPES = (0.78, 1.6)  # of the log of the mean loss in that of the scale, at the breakdown constant and this


def core_terms(u: Float[Array, "rows"], mass: Float[Array, "rows"], is_robust: bool) -> tuple[Array, ...]:
    """The rows' terms of the sums that `core_step` needs."""
    if not is_robust:
        return mass, mass * u**2
    inside = 1 - (u / _CORE).clip(-1, 1) ** 2
    first = mass * inside
    second = first * inside
    return mass, first, second, second * inside


def core_step(sums: tuple[Array, ...], df_per_row: Float[Array, ""], is_robust: bool) -> Float[Array, ""]:
    """A guarded Newton step for the log of the scale.

    The degrees of freedom come off the rows that are kept: otherwise a flexible fit could
    pass through a few and reject the rest.
    """
    xp = backend(df_per_row).xp
    if not is_robust:
        return xp.log(xp.maximum(sums[1] / (sums[0] * (1 - df_per_row)), 1e-30)) / 2
    first, second, third = (part / sums[0] for part in sums[1:])
    square, kept = xp.maximum(second - third, 1e-30), xp.maximum(second - df_per_row, 1e-30)
    slope = 4 * (first - second) / kept - 4 * (first - 2 * second + third) / square + 2
    return ((xp.log(_CORE**2 / _VARIANCE * square) - xp.log(kept)) / slope.clip(0.7, 2)).clip(-2, 1)


def floor_terms(u: Float[Array, "rows"], mass: Array, tuning: Float[Array, ""]) -> tuple[Array, Array]:
    """The rows' terms of the sums that `floor_step` needs."""
    return mass, mass * Tukey(tuning).rho(u)


def floor_step(sums: tuple[Array, ...], tuning: Float[Array, ""]) -> Float[Array, ""]:
    """For the log of the scale, toward the M-scale: that at which the mean loss is a normal's."""
    xp, wide = backend(tuning).xp, tuning == WIDE_TUNING
    # With no floor both sums are 0, and the derivative of their ratio would underflow in float32.
    excess = xp.log(sums[1] + 1e-15) - xp.log(sums[0] + 1e-9)
    return xp.where(wide, (excess - _WIDE_LOG_LOSS) / _SLOPES[1], (excess - math.log(0.5)) / _SLOPES[0])
