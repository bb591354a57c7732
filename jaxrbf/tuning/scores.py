"""The default method's robust match of a mean squared error.

It is s^2 exp(k (mean rho(error / s) - its mean at the normal)), with Tukey's rho at 95% efficiency. At the
normal, k makes it stationary in s, so s adds little noise of its own. An outlier adds a constant to the log.
"""

import math

from jaxtyping import Float

from jaxrbf.problem import Rows
from jaxrbf.robust.losses import Tukey, normal_mean
from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.algebra.interpolation import class_of
from jaxrbf.smooth.families.exponential import ExponentialFamily, Observed
from jaxrbf.smooth.families.scale import core_step, core_terms

_SLOPE = Tukey.efficient**2 / (3 * Tukey(Tukey.efficient).mean_curvature())
_MEAN_LOSS = normal_mean(lambda u: Tukey(Tukey.efficient).rho(u))
_STEPS, _CLASSES = 14, 1024


def robust_square(
    errors: Float[Array, "rows"], weight: Float[Array, "rows"], scales: Float[Array, "rows"] | None
) -> Float[Array, ""]:
    """s is each row's scale if those are known, and else the errors' core scale."""
    xp, weight = backend(errors).xp, weight / weight.sum()
    logs = _log_scale(errors, weight) if scales is None else xp.log(scales)
    loss = Tukey(Tukey.efficient).rho(errors * xp.exp(-logs))
    return xp.exp(weight @ (2 * logs + _SLOPE * (loss - _MEAN_LOSS)))


def likelihood_score(
    family: ExponentialFamily, rows: Rows, link: Float[Array, "rows"], known: Array, weight: Array
) -> Float[Array, ""]:
    """exp(mean of -2 log likelihood), up to a factor: for a Gaussian that would be the mean squared error.

    Under a robust loss no row's deviance counts for more than Tukey's bound, nor does one not `known`.
    """
    xp, family = backend(link).xp, family.for_terms()
    observed = Observed(rows.y, 0, rows.trials)
    deviance, most = family.residuals(observed, link).deviance ** 2, Tukey.efficient**2
    square = most * -xp.expm1(-deviance / most) if family.loss.is_robust else deviance
    return xp.exp(weight @ (xp.where(known, square, most) + family.normaliser(observed)) / weight.sum())


def _log_scale(errors: Float[Array, "rows"], weight: Float[Array, "rows"]) -> Float[Array, ""]:
    """From about the median size. So many steps converge, and their derivatives of every order too."""
    ops = backend(errors)
    xp, widest = ops.xp, math.log(ops.xp.finfo(errors.dtype).max) / 4
    sizes, share = ops.constant((xp.log(abs(errors).clip(math.exp(-widest), math.exp(widest))), weight))
    label = class_of((sizes / widest + 1) * ((_CLASSES - 1) / 2), _CLASSES)
    below = (ops.running_sum(ops.bin_sums(label, [share], _CLASSES)[0]) < 0.5).sum().astype(errors.dtype)

    def step(log: Array) -> Array:
        sums = ops.sums(*core_terms(errors * xp.exp(-log), weight, is_robust=True))
        return xp.maximum(log + core_step(sums, 0 * log, is_robust=True), -widest)

    return ops.repeat(step, widest * (2 * below / (_CLASSES - 1) - 1), _STEPS)
