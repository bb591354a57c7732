"""The default method's robust match of a mean squared error.

It is s^2 exp(k (mean rho(error / s) - its mean at the normal)), with Tukey's rho at 95% efficiency. At the
normal, k makes it stationary in s, so s adds little noise of its own. An outlier adds a constant to the log.
"""

import math

from jaxtyping import Float

from jaxrbf.problem import Rows
from jaxrbf.robust.losses import Tukey, normal_mean
from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.families.family import Family, Observed
from jaxrbf.smooth.scale import scale_step, scale_sums
from jaxrbf.smooth.tables import class_of

_SLOPE = Tukey.efficient**2 / (3 * Tukey(Tukey.efficient).mean_curvature())
_MEAN_LOSS = normal_mean(lambda u: Tukey(Tukey.efficient).rho(u))
_STEPS, _CLASSES = 14, 1024


def robust_square(
    errors: Float[Array, "rows"], weight: Float[Array, "rows"], scales: Float[Array, "rows"] | None
) -> Float[Array, ""]:
    """s is each row's own scale if those are known, and else the errors' core scale."""
    xp, weight = backend(errors).xp, weight / weight.sum()
    logs = _log_scale(errors, weight) if scales is None else xp.log(scales)
    loss = Tukey(Tukey.efficient).rho(errors * xp.exp(-logs))
    return xp.exp(weight @ (2 * logs + _SLOPE * (loss - _MEAN_LOSS)))


def likelihood_score(
    family: Family, rows: Rows, link: Float[Array, "rows"], known: Array, weight: Array, loss: str
) -> Float[Array, ""]:
    """exp(mean of -2 log likelihood), up to a factor: for a Gaussian that would be the mean squared error.

    Under a robust loss no row's deviance counts for more than Tukey's bound, nor does one not `known`.
    """
    xp, family = backend(link).xp, family.held(loss)
    observed = Observed(rows.y, 0, rows.trials)
    judged, most = family.judge(observed, link), Tukey.efficient**2
    square = judged.deviate**2 if loss == "squared" else most * -xp.expm1(-(judged.deviate**2) / most)
    return xp.exp(weight @ (xp.where(known, square, most) + family.cost(observed)) / weight.sum())


def _log_scale(errors: Float[Array, "rows"], weight: Float[Array, "rows"]) -> Float[Array, ""]:
    """From about the median size. So many steps converge, and their derivatives of every order too."""
    ops = backend(errors)
    xp, widest = ops.xp, math.log(ops.xp.finfo(errors.dtype).max) / 4
    sizes, share = ops.constant((xp.log(abs(errors).clip(math.exp(-widest), math.exp(widest))), weight))
    label = class_of((sizes / widest + 1) * ((_CLASSES - 1) / 2), _CLASSES)
    below = (ops.running_sum(ops.bin_sums(label, [share], _CLASSES)[0]) < 0.5).sum().astype(errors.dtype)

    def step(log: Array) -> Array:
        sums = ops.sums(*scale_sums(errors * xp.exp(-log), weight, robust=True))
        return xp.maximum(log + scale_step(sums, 0 * log, robust=True), -widest)

    return ops.repeat(step, widest * (2 * below / (_CLASSES - 1) - 1), _STEPS)
