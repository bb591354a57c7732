"""What the solver and the inference may ask of a term. The answers here are those of one with no penalty.

Equal terms are asked together, so every array has a leading axis of terms.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.distribution import QUANTILES, Distribution

WIDE = 10.0  # a bandwidth of this many ranges leaves only the polynomial of the term's degree
# In 32 bits, because JAX remembers the precision in which it first met an array.
_AROUND = np.clip(np.arange(QUANTILES) + np.array([[-3], [3]]), 0, QUANTILES - 1).astype(np.int32)

Functions = tuple[Float[Array, "terms size nodes"], Float[Array, "terms size"]]  # and their penalties
Density = Float[Array, "terms nodes"]  # each node's share of the rows


class Axis(NamedTuple):
    """Where terms are tabulated, each under one warp or along an axis of them."""

    nodes: Float[Array, "terms *warps nodes"]  # in the covariate's units
    rank: Float[Array, "terms *warps nodes"]  # from 0 to 1
    excess: Float[Array, "terms *warps nodes"]  # what was taken out of long gaps, from 0 to 1
    warp: Float[Array, "terms *warps"]
    width: Float[Array, "terms *warps"]  # of the range, with its long gaps shortened
    distinct: Int[Array, "terms *warps"]


class Shape(NamedTuple):
    """How smooth terms are."""

    share: Float[Array, "terms"]  # the bandwidth over the width
    degree: Int[Array, "terms"]
    warp: Int[Array, "terms"]  # an index into the term's warps


class Tally(NamedTuple):
    """Partial residuals as pseudo-responses, binned under each warp, per unit of information."""

    diagonal: Float[Array, "terms warps nodes"]  # with `beside`, the tridiagonal Gram matrix of the nodes
    beside: Float[Array, "terms warps nodes"]
    response: Float[Array, "terms warps nodes"]


class Evidence(NamedTuple):
    variance: Float[Array, ""]  # of a mean of all the pseudo-responses
    pull: Float[Array, ""]  # their weight against a penalty
    count: Float[Array, ""]  # type: ignore[assignment]


class Side(NamedTuple):
    """A term's functions as one side of an interaction. They are constants."""

    functions: Float[np.ndarray, "size nodes"]
    numbers: Float[np.ndarray, "size"]  # how rough each is, as the frequency of a wave; 0 if not at all


@dataclass(frozen=True)
class Term(ABC):
    size: int
    nodes: int
    degrees: tuple[int, ...]
    warps: tuple[float, ...]

    grows: ClassVar[bool] = False  # it has a bandwidth, and more functions could show more
    pivots: ClassVar[bool] = False  # a few far rows could turn it, whatever the loss
    periodic: ClassVar[bool] = False
    has_levels: ClassVar[bool] = False
    tested: ClassVar[int] = 0  # its smoothest functions are tested in multiples of this; or all together
    direction: ClassVar[int] = 0  # in which it is monotone

    @property
    def width(self) -> int:
        """How many functions it has on the common nodes."""
        return self.size

    @property
    def least_rows(self) -> int:
        """Of a pilot."""
        return 128

    @property
    def group_count(self) -> int:
        return 5

    @abstractmethod
    def lay_out(self, column: Distribution) -> Axis:
        """Under every warp."""

    @abstractmethod
    def functions(self, axis: Axis, shape: Shape, density: Density) -> Functions:
        """One that is 0 throughout is not in use."""

    def few(self, count: Array) -> Array:
        """Of so many rows, the most beyond a long gap that nothing can check."""
        return 0 * count

    def freedom(self, axis: Axis, shape: Shape, density: Density) -> Float[Array, "terms"]:
        """About the degrees of freedom that the term has by itself, without the constant."""
        return backend(density).xp.minimum(axis.distinct - 1, self.size).astype(density.dtype)

    def given(self, share: Float[Array, "terms"]) -> Shape:
        """The shape with this bandwidth, and the first degree and warp."""
        xp = backend(share).xp
        first = xp.zeros(len(share), xp.int32)
        return Shape(xp.full_like(share, WIDE), first + int(self.pivots), first)

    def size_for(self, shape: Shape, density: Density) -> Float[Array, "terms"]:
        """The functions that this shape asks for, if the term grows."""
        return 0 * shape.share

    def choose(
        self, axis: Axis, tally: Tally, now: Shape, correlation: Array, evidence: Evidence
    ) -> tuple[Shape, Array]:
        """The likeliest shape, and by how much it lowers -2 log likelihood."""
        return now, 0 * now.share

    def stiff(self, axis: Axis, density: Density, count: Array, terms: Array) -> Functions:
        """A few functions for the start of a fit of so many rows and terms."""
        return self.functions(axis, self.given(axis.width), density)

    def loose(self, axis: Axis, shape: Shape, density: Density, linked: bool) -> Functions:
        """Functions for bands and tests, none of them a combination of the others and a constant.

        `linked` says that they are under a family.
        """
        return self.functions(axis, shape, density)

    def groups(self, axis: Axis) -> Float[Array, "terms groups nodes"]:
        """Functions that are never negative and add up to 1, in which the log of the noise is written."""
        knots = np.arange(self.group_count, dtype=axis.rank.dtype)[:, None]
        return backend(axis.rank).xp.maximum(1 - abs(axis.rank[:, None] * (self.group_count - 1) - knots), 0)

    def runs(self, sides: Float[Array, "terms 3 nodes"]) -> Int[Array, "terms nodes"]:
        """Stretches whose rows are far off on one side, numbered from 1, and 0 elsewhere.

        `sides` counts the rows that are near, far above and far below.
        """
        return backend(sides).xp.zeros((len(sides), self.nodes), "int32")

    def is_coarse(
        self, axis: Axis, shape: Shape, density: Density, scores: Array, correlation: Array
    ) -> Bool[Array, "terms"]:
        """Whether more functions would show more. `scores` are binned, and their squares add up to 1."""
        return backend(scores).xp.zeros(len(scores), bool)

    def may_grow(self, most: Float[Array, ""], count: Float[Array, ""]) -> Bool[Array, ""]:
        """Whether so many rows, and a caller who goes up to `most` functions, allow it twice its size."""
        return (self.size < most) & (2 * self.size < count)

    def side_nodes(self, column: Distribution) -> Float[Array, "nodes"]:
        """Of an interaction's table, along this term's column."""
        return self.lay_out(column).nodes[0, 0]

    def side(self, size: int) -> Side:
        """One function for each node, as for levels."""
        return Side(np.eye(size, self.nodes), np.zeros(size))

    def _unwarped(self, nodes: Array, rank: Array, column: Distribution) -> Axis:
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
