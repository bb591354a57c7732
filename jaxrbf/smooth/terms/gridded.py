"""Terms whose effect is a table of their own, and no curve on the common nodes."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.distribution import Distribution
from jaxrbf.smooth.joint import Patch
from jaxrbf.smooth.terms.term import Axis, Density, Functions, Shape, Term


@dataclass(frozen=True)
class Curveless(Term):
    @property
    def width(self) -> int:
        return 1

    def functions(self, axis: Axis, shape: Shape, density: Density) -> Functions:
        return 0 * density[:, None], 0 * density[:, :1]

    def loose(self, axis: Axis, shape: Shape, density: Density, linked: bool) -> Functions:
        return self.functions(axis, shape, density)

    def freedom(self, axis: Axis, shape: Shape, density: Density) -> Float[Array, "terms"]:
        return 0 * shape.share


@dataclass(frozen=True)
class Hidden(Curveless):
    """The side of an interaction that has no effect of its own. The noise may still vary along it."""

    term: Term

    @property
    def group_count(self) -> int:
        return self.term.group_count

    def lay_out(self, column: Distribution) -> Axis:
        return self.term.lay_out(column)

    def groups(self, axis: Axis) -> Float[Array, "terms groups nodes"]:
        return self.term.groups(axis)


@dataclass(frozen=True)
class Gridded(Curveless):
    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """Of its table."""

    @property
    @abstractmethod
    def centred(self) -> bool:
        """Whether its effect has mean 0 over the rows."""

    def frame(self, index: int, columns: Distribution) -> tuple[tuple[int, ...], tuple[Array, ...]]:
        """The terms whose columns its table reads, and its nodes along each, unless they are codes."""
        return (index,), ()

    @abstractmethod
    def patch(self, mass: Array, count: Array, stiff: bool = False) -> Patch:
        """For so many rows, with these shares at its nodes. The weights are those to begin with."""

    def loosened(self, patch: Patch) -> Patch:
        """For bands. An effect that was too weak to show may yet be there."""
        most = (2 / np.count_nonzero(patch.parts[1:].sum(axis=0) == patch.parts[1:].sum(axis=0).min())) ** 0.5
        return patch._replace(weights=1 / (1 / patch.weights + 1 / most))

    @property
    def starts(self) -> bool:
        """Whether it has a part in the start."""
        return False

    @property
    def is_discrete(self) -> bool:
        """Whether each node of its table has rows and a coefficient of its own."""
        return True

    def outgrown(self, passed: Float[Array, "size"], distinct: Array) -> Bool[Array, ""]:
        """Whether more functions would show more, given each one's degrees of freedom."""
        return backend(passed).xp.asarray(False)
