"""A straight line."""

import numpy as np
from jaxtyping import Float

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.distribution import Distribution
from jaxrbf.smooth.terms.term import Axis, Functions, Shape, Term, smooth_ranks

_FEW = 0.25  # of the rows


class Line(Term):
    """Its nodes span the supported range. Far rows lie beyond them, where a table goes on straight."""

    pivots = True

    def few(self, count: Array) -> Array:
        return _FEW * count

    def lay_out(self, column: Distribution, supported: Float[Array, "2"]) -> Axis:
        xp = backend(supported).xp
        grid = xp.asarray(np.linspace(0, 1, self.nodes), supported.dtype)
        width = xp.where(supported[1] > supported[0], supported[1] - supported[0], 1)
        rank = smooth_ranks(grid, ((column.quantiles - supported[0]) / width).clip(0, 1))
        return self._unwarped(supported[0] + width * grid, rank, column)

    def functions(self, axis: Axis, shape: Shape, density: Float[Array, "nodes"]) -> Functions:
        line = (axis.nodes - axis.nodes[len(axis.nodes) // 2]) / axis.width * (axis.distinct > 1)
        return line[None], 0 * line[:1]
