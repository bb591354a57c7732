"""One effect for each level."""

from jaxtyping import Float, Int

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.distribution import Distribution
from jaxrbf.smooth.terms.term import Axis, Functions, Shape, Term


class Factor(Term):
    """Its nodes are the codes 0, 1, and so on."""

    @property
    def group_count(self) -> int:
        return self.size

    def lay_out(self, column: Distribution, supported: Float[Array, "2"]) -> Axis:
        codes = backend(supported).xp.arange(self.nodes, dtype=supported.dtype)
        return self._unwarped(codes, 0 * codes, column)

    def functions(self, axis: Axis, shape: Shape, density: Float[Array, "nodes"]) -> Functions:
        return self.groups(axis) * (density > 0), 0 * density[: self.size]

    def loose(self, axis: Axis, shape: Shape, density: Array) -> Functions:
        functions, penalty = self.functions(axis, shape, density)
        return functions[1:], penalty[1:]

    def groups(self, axis: Axis) -> Float[Array, "groups nodes"]:
        return backend(axis.nodes).xp.eye(self.size, len(axis.nodes), dtype=axis.nodes.dtype)

    def runs(self, sides: Float[Array, "3 nodes"]) -> Int[Array, "nodes"]:
        """A level whose rows are all far off on one side has merely been missed."""
        xp = backend(sides).xp
        missed = (sides[0] == 0) & (sides[1:].min(axis=0) == 0) & (sides[1:].max(axis=0) > 0)
        return (missed * xp.cumsum(missed)).astype(xp.int32)
