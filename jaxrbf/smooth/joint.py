"""The functions of all terms together, and the penalty on their coefficients.

The coefficients come in the order: curves, interactions, levels. The first two are the dense ones.
"""

from itertools import accumulate
from typing import NamedTuple

from jaxtyping import Float

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.tables import Basis, Places


class Patch(NamedTuple):
    """The functions of a term with a grid: the products of those of two sides, or else one for each level."""

    sides: tuple[Float[Array, "functions nodes"], ...]
    parts: Float[Array, "parts size"]  # of the diagonal penalty
    weights: Float[Array, "parts"]

    @property
    def size(self) -> int:
        return self.parts.shape[1]

    @property
    def penalty(self) -> Float[Array, "size"]:
        return self.weights @ self.parts

    def table(self, coefficients: Float[Array, "size"]) -> Array:
        if not self.sides:
            return coefficients
        return self.sides[0].T @ coefficients.reshape(len(self.sides[0]), -1) @ self.sides[1]

    def project(self, bins: Array) -> Float[Array, "size"]:
        """The transpose of `table`."""
        return (self.sides[0] @ bins @ self.sides[1].T).ravel() if self.sides else bins


class Joint(NamedTuple):
    basis: Basis
    patches: tuple[Patch, ...] = ()
    held: Float[Array, "curves curves"] | None = None  # the penalty that keeps monotone curves in order

    @property
    def dense(self) -> int:
        return len(self.basis.penalty) + sum(patch.size for patch in self.patches if patch.sides)

    @property
    def penalty(self) -> Float[Array, "size"]:
        return self._joined([self.basis.penalty, *(patch.penalty for patch in self.patches)])

    @property
    def penalties(self) -> tuple[Array, Array | None]:
        return self.penalty, self.held

    def split(self, values: Float[Array, "size ..."]) -> list[Array]:
        """The curves' part, and then each patch's."""
        ends = [*accumulate((patch.size for patch in self.patches), initial=len(self.basis.penalty))]
        return [values[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def tables(self, coefficients: Float[Array, "size"], terms: int) -> tuple[Array, tuple[Array, ...]]:
        curves, *rest = self.split(coefficients) if self.patches else [coefficients]
        return self.basis.tables(curves, terms), tuple(map(Patch.table, self.patches, rest))

    def project(self, bins: Float[Array, "terms nodes"], grids: tuple[Array, ...]) -> Float[Array, "size"]:
        return self._joined([self.basis.project(bins), *map(Patch.project, self.patches, grids)])

    def restraint(self, coefficients: Float[Array, "size"]) -> Float[Array, "size"]:
        """The penalty's matrix times the coefficients."""
        pull = self.penalty * coefficients
        if self.held is None:
            return pull
        size = len(self.held)
        return self._joined([pull[:size] + self.held @ coefficients[:size], pull[size:]])

    def design(self, places: Places, cells: tuple) -> Float[Array, "dense rows"]:
        pairs = zip(self.patches, cells, strict=True)
        return self._joined([self.basis.design(places), *(c.products(*p.sides) for p, c in pairs if p.sides)])

    def weighted(self, weights: tuple[Array, ...]) -> "Joint":
        patches = zip(self.patches, weights, strict=True)
        return self._replace(patches=tuple(patch._replace(weights=own) for patch, own in patches))

    def _joined(self, parts: list[Array]) -> Array:
        return parts[0] if len(parts) == 1 else backend(parts[-1]).xp.concatenate(parts)


def with_constant(basis: Basis) -> Basis:
    """The intercept is one more function, which the first term carries until the curves are centred."""
    xp = backend(basis.penalty).xp
    first = (
        xp.ones_like(basis.functions[:1]),
        xp.zeros_like(basis.penalty[:1]),
        xp.zeros_like(basis.owner[:1]),
    )
    return Basis(*map(xp.concatenate, zip(first, basis, strict=True)))
