"""One effect for each level."""

import numpy as np
from jaxtyping import Float

from jaxrbf.data.sizes import FEW_LEVELS
from jaxrbf.runtime.backends import Array
from jaxrbf.smooth.distribution import Distribution
from jaxrbf.smooth.terms.term import Axis, Density, Functions, Shape, Term


class Factor(Term):
    """Its nodes are the codes 0, 1, and so on. If they are too many, the noise is the same in all."""

    has_levels = True

    @property
    def least_rows(self) -> int:
        return 2048  # whatever its levels, which under `jit` may be unknown

    @property
    def group_count(self) -> int:
        return self.size if self.size <= FEW_LEVELS else 1

    def lay_out(self, column: Distribution) -> Axis:
        codes = np.arange(self.nodes, dtype=column.least.dtype) + 0 * column.least
        return self._unwarped(codes * -(-self.size // self.nodes), 0 * codes, column)

    def functions(self, axis: Axis, shape: Shape, density: Density) -> Functions:
        return self.groups(axis) * (density > 0)[:, None], 0 * density[:, : self.size]

    def loose(self, axis: Axis, shape: Shape, density: Density, linked: bool) -> Functions:
        functions, penalty = self.functions(axis, shape, density)
        return functions[:, 1:], penalty[:, 1:]

    def groups(self, axis: Axis) -> Float[Array, "terms groups nodes"]:
        if self.size > FEW_LEVELS:
            return 1 + axis.rank[:, None]
        return (axis.nodes[:, None] == np.arange(self.size)[:, None]).astype(axis.nodes.dtype)
