"""A curve that repeats: a sum of sines and cosines."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxrbf.problem import Role
from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.distribution import Distribution
from jaxrbf.smooth.terms.cosines import cosine_basis, frequencies, phases
from jaxrbf.smooth.terms.curve import Curve
from jaxrbf.smooth.terms.term import Axis, Margin, Term


@dataclass(frozen=True)
class Cyclic(Curve):
    """Its covariate comes less whole periods. The table's first and last intervals are the same one, which
    holds the seam: so the curve meets itself there in value and in slope."""

    period: float = 1.0

    periodic = True
    needs_formula = takes_argument = True
    tested = 2  # a cosine with its sine

    @classmethod
    def refusal(cls, text: str, column: str, transform: str, argument: float | str) -> str:
        return "" if argument else f"{text} needs a period: cyclic(x, 24), or for dates year, week or day."

    @classmethod
    def of(cls, role: Role, size: int, *common: Any) -> Term:
        return replace(cls(size, *common), period=role.period)

    def few(self, count: Array) -> Array:
        return 0 * count

    def lay_out(self, column: Distribution) -> Axis:
        phase = phases(self.nodes).astype(column.least.dtype) + 0 * column.least
        return self.unwarped(self.period * phase, phase, column)

    def groups(self, axis: Axis) -> Float[Array, "terms groups nodes"]:
        count = self.group_count
        apart = (count * axis.rank[:, None] - np.arange(count, dtype=axis.rank.dtype)[:, None]) % count
        return backend(apart).xp.maximum(abs(apart - count / 2) - count / 2 + 1, 0)

    def margin(self, size: int) -> Margin:
        number = frequencies(np.arange(1, size + 1), 0, periodic=True) / 2
        return Margin(cosine_basis(size + 1, self.nodes, (1,), periodic=True)[0, 1:], number)
