"""Blocks of functions, which are all that the solver knows of the terms.

A block has a `size` and a diagonal `penalty`. `table` turns its coefficients into its table, and `project` is
the transpose of that. It either has a dense `design` at the rows, or `is_diagonal`: then each row has one of
its functions, and its coefficients are eliminated from the system.
"""

from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from jaxtyping import Bool, Float, Int

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.algebra.interpolation import Places, interpolate
from jaxrbf.smooth.algebra.tables import Corners

_FIRMNESS = 3.0  # of a constraint: the mean square slope in z, against the mean square residual


class Basis(NamedTuple):
    """The block of all terms on the common nodes, stacked for speed. Each function belongs to one term."""

    functions: Float[Array, "size nodes"]
    penalty: Float[Array, "size"]
    owner: Int[Array, "size"]
    members: Bool[Array, "size terms"]  # the same, as indicators

    @property
    def size(self) -> int:
        return len(self.penalty)

    @property
    def is_diagonal(self) -> bool:
        return False

    @property
    def is_used(self) -> Bool[Array, "size"]:
        return backend(self.functions).any_of(self.functions, axis=1)

    def table(self, coefficients: Float[Array, "size"]) -> Float[Array, "terms nodes"]:
        return (self.members.T * coefficients) @ self.functions

    def project(self, bins: Float[Array, "*sums terms nodes"]) -> Float[Array, "*sums size"]:
        return (self.functions @ bins.mT * self.members).sum(axis=-1)

    def design(self, places: Places) -> Float[Array, "size rows"]:
        size, nodes = self.functions.shape
        start = nodes * (backend(self.functions).xp.arange(size, dtype=self.owner.dtype) - self.owner)
        node = places.node[self.owner] + start[:, None]
        return interpolate(self.functions.ravel(), node, places.fraction[self.owner])

    def by_term(self, values: Float[Array, "*sums size"]) -> Float[Array, "*sums terms"]:
        return values @ self.members.astype(values.dtype)

    def subset(self, index: Any) -> "Basis":
        return Basis(*(part[index] for part in self))

    def with_constant(self) -> "Basis":
        """The intercept is one more function, which the first term carries until the curves are centred."""
        xp, (functions, penalty, owner, members) = backend(self.penalty).xp, self.subset(slice(1))
        first = xp.ones_like(functions), 0 * penalty, 0 * owner, xp.eye(*members.shape, dtype=bool)
        return Basis(*map(xp.concatenate, zip(first, self, strict=True)))

    def in_use(self) -> "Basis":
        """Without the functions that are 0 throughout; or, where shapes are fixed, with those last."""
        return self.subset(backend(self.functions).needed(self.functions))

    def on_used(self, function: Callable[["Basis"], Any]) -> Any:
        """After `in_use`: `function` of a leading part with all those in use. Its shapes must not vary."""
        return backend(self.functions).on_leading(
            lambda size: function(self.subset(slice(size))), self.is_used
        )


class TermBlock(NamedTuple):
    """The block of one term. Its penalty is a sum of parts, each with a smoothing parameter."""

    parts: Float[Array, "parts size"]
    smoothing: Float[Array, "parts"]
    sides: tuple[Float[Array, "functions nodes"], ...] = ()  # the marginal bases of a tensor product

    @property
    def size(self) -> int:
        return self.parts.shape[1]

    @property
    def penalty(self) -> Float[Array, "size"]:
        return self.smoothing @ self.parts

    @property
    def roughness(self) -> Float[Array, "size"]:
        """Of each function: the sum of the parts, but for the first, which penalises the term's size."""
        return self.parts[1:].sum(axis=0)

    @property
    def smoothest(self) -> Bool[Array, "size"]:
        return self.roughness == self.roughness.min()


class TensorBlock(TermBlock):
    is_diagonal = False

    def table(self, coefficients: Float[Array, "size"]) -> Float[Array, "down across"]:
        down, across = self.sides
        return down.T @ coefficients.reshape(len(down), -1) @ across

    def project(self, bins: Float[Array, "down across"]) -> Float[Array, "size"]:
        down, across = self.sides
        return (down @ bins @ across.T).ravel()

    def design(self, places: Corners) -> Float[Array, "size rows"]:
        return places.products(*self.sides)


class LevelBlock(TermBlock):
    is_diagonal = True

    def table(self, coefficients: Float[Array, "levels"]) -> Float[Array, "levels"]:
        return coefficients

    project = table


class Blocks(NamedTuple):
    """All of a model's blocks, in the order of their coefficients: the dense ones, and then the diagonal."""

    basis: Basis
    others: tuple[Any, ...] = ()  # each a `TermBlock`
    active: Bool[Array, "terms intervals"] | None = None  # where monotone curves are held level
    constraint: Float[Array, "basis basis"] | None = None  # the penalty on their slopes there

    @property
    def all(self) -> tuple[Any, ...]:
        return self.basis, *self.others

    @property
    def dense(self) -> int:
        return sum(block.size for block in self.all if not block.is_diagonal)

    @property
    def spans(self) -> list[slice]:
        """Each block's coefficients."""
        return [slice(*ends) for ends in pairwise(accumulate((block.size for block in self.all), initial=0))]

    @property
    def penalty(self) -> Float[Array, "size"]:
        return _joined([block.penalty for block in self.all])

    @property
    def smoothing(self) -> tuple[Array, ...]:
        return tuple(block.smoothing for block in self.others)

    def with_penalties(self, smoothing: tuple[Array, ...], active: Array | None) -> "Blocks":
        basis, pairs = self.basis, zip(self.others, smoothing, strict=True)
        others = tuple(block._replace(smoothing=parameters) for block, parameters in pairs)
        if active is None:
            return Blocks(basis, others)
        rises = (basis.functions[:, 1:] - basis.functions[:, :-1]) * active[basis.owner]
        same_term = basis.owner == basis.owner[:, None]
        return Blocks(basis, others, active, _FIRMNESS * rises.shape[1] * (rises @ rises.T) * same_term)

    def split(self, values: Float[Array, "size"]) -> list[Array]:
        return [values[span] for span in self.spans]

    def tables(self, coefficients: Float[Array, "size"]) -> tuple[Array, ...]:
        return tuple(
            block.table(part) for block, part in zip(self.all, self.split(coefficients), strict=True)
        )

    def project(self, bins: tuple[Array, ...]) -> Float[Array, "size"]:
        return _joined([block.project(table) for block, table in zip(self.all, bins, strict=True)])

    def design(self, places: tuple) -> Float[Array, "dense rows"]:
        pairs = zip(self.all, places, strict=True)
        return _joined([block.design(place) for block, place in pairs if not block.is_diagonal])

    def penalty_gradient(self, coefficients: Float[Array, "size"]) -> Float[Array, "size"]:
        gradient, size = self.penalty * coefficients, self.basis.size
        if self.constraint is None:
            return gradient
        return _joined([gradient[:size] + self.constraint @ coefficients[:size], gradient[size:]])


def _joined(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else backend(parts[-1]).xp.concatenate(parts)
