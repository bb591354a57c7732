"""What the rest of the package may ask of a kind of term. The answers here are those of one with no penalty.

Equal terms are asked together, so every array has a leading axis of terms.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxrbf.problem import Role
from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.distribution import QUANTILES, Distribution

WIDE = 10.0  # a span that leaves only the polynomial of the term's degree
# In 32 bits, because JAX remembers the precision in which it first met an array.
_AROUND = np.clip(np.arange(QUANTILES) + np.array([[-3], [3]]), 0, QUANTILES - 1).astype(np.int32)

Functions = tuple[Float[Array, "terms size nodes"], Float[Array, "terms size"]]  # and their penalties
Density = Float[Array, "terms nodes"]  # each node's share of the rows
Effect = tuple[str, float, float]  # a line of the summary: its name, estimate and standard error


class Axis(NamedTuple):
    """Where terms are tabulated, each under one warp or along an axis of them."""

    nodes: Float[Array, "terms *warps nodes"]  # in the covariate's units
    rank: Float[Array, "terms *warps nodes"]  # from 0 to 1
    gaps: Float[Array, "terms *warps nodes"]  # what was taken out of long gaps up to here, from 0 to 1
    warp: Float[Array, "terms *warps"]
    width: Float[Array, "terms *warps"]  # of the range, with its long gaps shortened
    distinct: Int[Array, "terms *warps"]


class Smoothness(NamedTuple):
    span: Float[Array, "terms"]  # the bandwidth over the width
    degree: Int[Array, "terms"]
    warp: Int[Array, "terms"]  # an index into the term's warps


class PseudoData(NamedTuple):
    """Partial residuals as pseudo-responses, binned under each warp, per unit of information."""

    diagonal: Float[Array, "terms warps nodes"]  # with `beside`, the tridiagonal Gram matrix of the nodes
    beside: Float[Array, "terms warps nodes"]
    response: Float[Array, "terms warps nodes"]


class PseudoErrors(NamedTuple):
    variance: Float[Array, ""]  # of a mean of all the pseudo-responses
    relative_curvature: Float[Array, ""]  # the rows' mean psi' over its mean at the normal
    count: Float[Array, ""]  # type: ignore[assignment]


class Roughening(NamedTuple):
    """The bandwidth was itself estimated, so a band's prior has a higher cutoff than the fit's."""

    factor: float
    added: float
    least: tuple[float, ...]  # by the fit's degree


class Margin(NamedTuple):
    """A term's functions as one side of an interaction. They are constants."""

    functions: Float[np.ndarray, "size nodes"]
    frequencies: Float[np.ndarray, "size"]  # how rough each is; 0 if not at all


class FittedTerm(Protocol):
    """What a kind of term may put into its lines of the summary."""

    levels: tuple
    nodes: np.ndarray
    is_line: bool

    def differences(self, x: np.ndarray, baseline: float) -> tuple[np.ndarray, np.ndarray]:
        """The effect at each x less that at the baseline, and the standard errors."""

    def slope(self) -> tuple[float, float]:
        """Of a straight line, with its standard error."""

    def deviation(self) -> tuple[float, float]:
        """Of random effects, with its standard error."""


@dataclass(frozen=True)
class Term(ABC):
    size: int
    nodes: int
    degrees: tuple[int, ...]
    warps: tuple[float, ...]

    is_written: ClassVar[bool] = True  # a formula may name it, as in `linear(x)`
    needs_formula: ClassVar[bool] = False  # or else a dict of kinds may name it too
    takes_argument: ClassVar[bool] = False  # after its column
    functions_needed: ClassVar[int] = 1  # unless it has a bandwidth or levels
    has_bandwidth: ClassVar[bool] = False  # and more functions could show more
    has_levels: ClassVar[bool] = False
    is_random: ClassVar[bool] = False  # so it predicts levels that it has not seen
    is_offset: ClassVar[bool] = False
    is_estimated: ClassVar[bool] = True
    pivots: ClassVar[bool] = False  # a few far rows could turn it, whatever the loss
    periodic: ClassVar[bool] = False
    direction: ClassVar[int] = 0  # in which it is monotone
    tested: ClassVar[int] = 0  # its smoothest functions are tested in multiples of this; or all together

    # The formula and the summary.

    @classmethod
    def refusal(cls, text: str, column: str, transform: str, argument: float | str) -> str:
        """Why it cannot be written so, if it cannot."""
        return ""

    @classmethod
    def crossing_refusal(cls, text: str, with_main_effects: bool) -> str:
        """Why it cannot be a side of an interaction, if it cannot."""
        return "" if cls.has_margin() else f"{text} cannot be a side of an interaction."

    @classmethod
    def has_margin(cls) -> bool:
        return cls.margin is not Term.margin

    @classmethod
    def of(cls, role: Role, size: int, *common: Any) -> "Term":
        return cls(size, *common)

    @classmethod
    def effects(cls, fitted: FittedTerm) -> Iterator[Effect]:
        if fitted.is_line:
            yield "slope", *fitted.slope()

    # Its functions.

    @abstractmethod
    def lay_out(self, column: Distribution) -> Axis:
        """Its nodes, under every warp."""

    @abstractmethod
    def functions(self, axis: Axis, smoothness: Smoothness, density: Density) -> Functions:
        """At the nodes. One that is 0 throughout is not in use."""

    @property
    def width(self) -> int:
        """How many functions it has in the first block."""
        return self.size

    def df(self, axis: Axis, smoothness: Smoothness, density: Density) -> Float[Array, "terms"]:
        """About the degrees of freedom that it has there by itself, without the constant."""
        return backend(density).xp.minimum(axis.distinct - 1, self.size).astype(density.dtype)

    def stiff(self, axis: Axis, density: Density, count: Array, terms: Array) -> Functions:
        """A few functions for the start of a fit of so many rows and terms."""
        return self.functions(axis, self.given(axis.width), density)

    def loose(self, axis: Axis, smoothness: Smoothness, density: Density, by: Roughening) -> Functions:
        """Functions for bands and tests, none of them a combination of the others and a constant."""
        return self.functions(axis, smoothness, density)

    @property
    def group_count(self) -> int:
        return 5

    def groups(self, axis: Axis) -> Float[Array, "terms groups nodes"]:
        """The dispersion model's functions, which are never negative and add up to 1."""
        knots = np.arange(self.group_count, dtype=axis.rank.dtype)[:, None]
        return backend(axis.rank).xp.maximum(1 - abs(axis.rank[:, None] * (self.group_count - 1) - knots), 0)

    def margin_nodes(self, column: Distribution) -> Float[Array, "nodes"]:
        """Of an interaction's table, along this term's column."""
        return self.lay_out(column).nodes[0, 0]

    def margin(self, size: int) -> Margin:
        """A kind that leaves this out cannot be a side of an interaction."""
        raise NotImplementedError

    # Its smoothness.

    def given(self, span: Float[Array, "terms"]) -> Smoothness:
        """With this span, and the first degree and warp."""
        xp = backend(span).xp
        first = xp.zeros(len(span), xp.int32)
        return Smoothness(xp.full_like(span, WIDE), first + int(self.pivots), first)

    def choose(
        self, axis: Axis, data: PseudoData, now: Smoothness, autocorrelation: Array, errors: PseudoErrors
    ) -> tuple[Smoothness, Array]:
        """The likeliest smoothness, and by how much it lowers -2 log likelihood."""
        return self.given(now.span), 0 * now.span

    def size_for(self, smoothness: Smoothness, density: Density) -> Float[Array, "terms"]:
        """The functions that this smoothness asks for, if the term has a bandwidth."""
        return 0 * smoothness.span

    def is_coarse(
        self, axis: Axis, smoothness: Smoothness, density: Density, scores: Array, autocorrelation: Array
    ) -> Bool[Array, "terms"]:
        """Whether more functions would show more. `scores` are binned, and their squares add up to 1."""
        return backend(scores).xp.zeros(len(scores), bool)

    def may_grow(self, most: Float[Array, ""], count: Float[Array, ""]) -> Bool[Array, ""]:
        """Whether so many rows, and a caller who goes up to `most` functions, allow it twice its size."""
        return (self.size < most) & (2 * self.size < count)

    # Its rows.

    @property
    def least_rows(self) -> int:
        """Of a subsample."""
        return 128

    @property
    def starts(self) -> bool:
        """Whether it has a part in the start."""
        return True

    def few(self, count: Array) -> Array:
        """Of so many rows, the most beyond a long gap that nothing can check."""
        return 0 * count

    def runs(self, sides: Float[Array, "terms 3 nodes"]) -> Int[Array, "terms nodes"]:
        """Runs of rows that are far off on one side, numbered from 1, and 0 elsewhere.

        `sides` counts the rows that are near, far above and far below.
        """
        return backend(sides).xp.zeros((len(sides), self.nodes), "int32")

    def unwarped(self, nodes: Array, rank: Array, column: Distribution) -> Axis:
        xp, width = backend(nodes).xp, nodes[:, -1] - nodes[:, 0]
        parts = nodes, rank, xp.zeros_like(rank), xp.zeros_like(width), width, column.distinct[:, 0]
        return Axis(*(xp.stack([part] * len(self.warps), axis=1) for part in parts))


def smooth_ranks(points: Float[Array, "terms points"], quantiles: Float[Array, "terms levels"]) -> Array:
    """From 0 at the first point to 1 at the last, with no steps, which a curve would otherwise inherit."""
    xp, around = backend(points).xp, quantiles[:, _AROUND]
    spread = quantiles[:, -3:-2] - quantiles[:, 2:3]
    local = xp.where(spread > 0, around[:, 1] - around[:, 0] + 0.02 * spread + 1e-15, 1)
    offset = points[:, None] - quantiles[..., None]
    ranks = (offset / xp.sqrt(local[..., None] ** 2 + offset**2)).sum(axis=1)
    return (ranks - ranks[:, :1]) / (ranks[:, -1:] - ranks[:, :1])


def even_grid(nodes: int, like: Array) -> Float[np.ndarray, "nodes"]:
    return np.arange(nodes, dtype=like.dtype) / (nodes - 1)
