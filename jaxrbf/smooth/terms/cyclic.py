"""A curve that repeats: a sum of sines and cosines."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.distribution import Distribution
from jaxrbf.smooth.terms.curve import Curve
from jaxrbf.smooth.terms.term import Axis, Side
from jaxrbf.smooth.terms.waves import phases, wave_numbers, waves


@dataclass(frozen=True)
class Cyclic(Curve):
    """Its covariate comes less whole periods. The table's first and last intervals are the same one, which
    holds the seam: so the curve meets itself there in value and in slope."""

    period: float = 1.0

    periodic = True
    looser = 1.0  # with no ends, where a curve errs most, its prior is allowance enough
    tested = 2  # a cosine with its sine

    def few(self, count: Array) -> Array:
        return 0 * count

    def lay_out(self, column: Distribution) -> Axis:
        phase = phases(self.nodes).astype(column.least.dtype) + 0 * column.least
        return self._unwarped(self.period * phase, phase, column)

    def groups(self, axis: Axis) -> Float[Array, "terms groups nodes"]:
        count = self.group_count
        apart = (count * axis.rank[:, None] - np.arange(count, dtype=axis.rank.dtype)[:, None]) % count
        return backend(apart).xp.maximum(abs(apart - count / 2) - count / 2 + 1, 0)

    def side(self, size: int) -> Side:
        number = wave_numbers(np.arange(1, size + 1), 0, periodic=True) / 2
        return Side(waves(size + 1, self.nodes, (1,), periodic=True)[0, 1:], number)
