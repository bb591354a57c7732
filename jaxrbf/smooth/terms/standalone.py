"""Terms that have no function in the first block. Most are blocks by themselves."""

from abc import abstractmethod
from dataclasses import dataclass

from jaxtyping import Bool, Float, Int

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.algebra.blocks import TermBlock
from jaxrbf.smooth.distribution import Distribution
from jaxrbf.smooth.terms.term import Axis, Density, Functions, Roughening, Smoothness, Term


@dataclass(frozen=True)
class Curveless(Term):
    @property
    def width(self) -> int:
        return 1

    def functions(self, axis: Axis, smoothness: Smoothness, density: Density) -> Functions:
        return 0 * density[:, None], 0 * density[:, :1]

    def loose(self, axis: Axis, smoothness: Smoothness, density: Density, by: Roughening) -> Functions:
        return self.functions(axis, smoothness, density)

    def df(self, axis: Axis, smoothness: Smoothness, density: Density) -> Float[Array, "terms"]:
        return 0 * smoothness.span


@dataclass(frozen=True)
class Hidden(Curveless):
    """The side of an interaction that has no main effect. The noise may still vary along it."""

    term: Term

    @property
    def group_count(self) -> int:
        return self.term.group_count

    def lay_out(self, column: Distribution) -> Axis:
        return self.term.lay_out(column)

    def groups(self, axis: Axis) -> Float[Array, "terms groups nodes"]:
        return self.term.groups(axis)


@dataclass(frozen=True)
class Standalone(Curveless):
    """A term that is a block by itself. The answers here are those of one with an effect for each level."""

    @abstractmethod
    def block(self, mass: Array, count: Array, stiff: bool = False) -> TermBlock:
        """For so many rows, with these shares at its nodes. The smoothing parameters are the first ones."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Of its table."""
        return (self.size,)

    def frame(self, index: int, columns: Distribution) -> tuple[tuple[int, ...], tuple[Array, ...]]:
        """The terms whose columns its table reads, and its nodes along each, unless they are codes."""
        return (index,), ()

    @property
    def is_centred(self) -> bool:
        """Whether its effect has mean 0 over the rows."""
        return not self.is_random

    @property
    def starts(self) -> bool:
        return False

    @property
    def is_discrete(self) -> bool:
        """Whether each node of its table has its rows and its coefficient."""
        return True

    def regions(self, sides: Float[Array, "3 *shape"]) -> Int[Array, "*shape"]:
        """As `runs`, over its table: 1 where rows lie far above, and 2 where far below."""
        return backend(sides).xp.zeros(self.shape, "int32")

    def is_outgrown(self, edf: Float[Array, "size"], distinct: Array) -> Bool[Array, ""]:
        """Whether more functions would show more, given each one's degrees of freedom."""
        return backend(edf).xp.asarray(False)
