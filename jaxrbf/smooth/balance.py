"""The penalties chosen on the whole system: each patch's weights, and where monotone curves are held.

The weights take Fellner and Schall's steps toward the best marginal likelihood, which
lengthen while they keep their direction. They end on a ladder, which a small change of the data leaves be.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.joint import Joint
from jaxrbf.smooth.system import Normal
from jaxrbf.smooth.terms.monotone import holding, out_of_order

_STEPS, _SMALL = 12, 0.02  # a step that gains less than this, in -2 log likelihood, is the last
_RUNG, _LONGEST, _FASTEST = 0.25, 3.0, 8  # in the log of a weight; and the most that a step is lengthened
_LOGS = (-30, 7)
_SEED = 0.25  # degrees of freedom that a weight is credited with while it falls


class Balance(NamedTuple):
    weights: tuple[Float[Array, "parts"], ...]
    flat: Bool[Array, "terms nodes"] | None  # the intervals over which a monotone curve is held level

    def applied(self, joint: Joint) -> Joint:
        return joint.weighted(self.weights)._replace(held=holding(joint.basis, self.flat))


class _Search(NamedTuple):
    logs: Float[Array, "parts"]
    flat: Array | None
    pace: Float[Array, "parts"]  # by which the last step was lengthened, with its sign
    first_slope: Float[Array, "parts"]
    left: Int[Array, ""]


def balanced(
    normal: Normal, joint: Joint, now: Balance, directions: np.ndarray, variance: Array, stands: Array
) -> tuple[Balance, Float[Array, ""]]:
    """The new choice, and about its gain in -2 log likelihood. A prior variance is `variance` over P."""
    ops, ends = backend(variance), np.cumsum([0, *map(len, now.weights)])
    xp, none = ops.xp, variance[None][:0]

    def choice(logs: Array, flat: Array | None) -> Balance:
        return Balance(tuple(xp.exp(logs[i:j]) for i, j in pairwise(ends)), flat)

    def step(last: _Search) -> _Search:
        own = choice(last.logs, last.flat).applied(joint)
        system = normal.solver(*own.penalties)
        curves, *fits = own.split(system.solve(normal.target))
        spent, size = [none], [none]
        for patch, fit, passed in zip(
            own.patches, fits, own.split(system.passed(*own.penalties))[1:], strict=True
        ):
            spent.append(patch.weights * (patch.parts @ (xp.maximum(passed, 0) / (patch.penalty + 1e-30))))
            size.append(patch.weights * (patch.parts @ fit**2) / variance)
        freedom, rough = xp.concatenate(spent), xp.concatenate(size)
        ratio = xp.log((freedom + 1e-20) / (rough + 1e-20))
        pace = xp.where(ratio * last.pace > 0, (2 * last.pace).clip(-_FASTEST, _FASTEST), xp.sign(ratio))
        logs = (last.logs + (abs(pace) * ratio).clip(-_LONGEST, _LONGEST)).clip(*_LOGS)
        change = logs - last.logs
        gain = (abs(freedom - rough) + _SEED * xp.maximum(-ratio, 0)) @ abs(change) / 2
        flat = last.flat
        if flat is not None:
            flat = out_of_order(own.basis.tables(curves, len(directions)), directions)
            gain += (flat != last.flat).sum().astype(gain.dtype)
        first_slope = xp.where(last.left == _STEPS, freedom - rough, last.first_slope)
        return _Search(logs, flat, pace, first_slope, (last.left - 1) * (gain > _SMALL))

    logs = xp.log(xp.concatenate([none, *now.weights]))
    start = _Search(logs, now.flat, 0 * logs, 0 * logs, xp.where(stands, 0, _STEPS))
    end = ops.while_loop(lambda last: last.left > 0, step, start)
    rungs = _RUNG * xp.round(end.logs / _RUNG)
    gain = abs(end.first_slope) @ xp.maximum(abs(rungs - logs) - _RUNG, 0) / 2
    return choice(rungs, end.flat), gain
