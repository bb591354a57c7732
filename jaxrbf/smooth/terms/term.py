"""What the solver and the inference may ask of a term. The answers here are those of one with no penalty."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.distribution import QUANTILES, Distribution

WIDE = 10.0  # a bandwidth of this many ranges leaves only the polynomial of the term's degree

Functions = tuple[Float[Array, "size nodes"], Float[Array, "size"]]  # and their penalties


class Axis(NamedTuple):
    """Where a term is tabulated, under one warp or along a leading axis of them."""

    nodes: Float[Array, "*warps nodes"]  # in the covariate's units
    rank: Float[Array, "*warps nodes"]  # from 0 to 1
    excess: Float[Array, "*warps nodes"]  # what was taken out of long gaps, from 0 to 1
    warp: Float[Array, "*warps"]
    width: Float[Array, "*warps"]  # of the range, with its long gaps shortened
    distinct: Int[Array, "*warps"]


class Shape(NamedTuple):
    """How smooth a term is."""

    share: Float[Array, ""]  # the bandwidth over the width
    degree: Int[Array, ""]
    warp: Int[Array, ""]  # an index into the term's warps


class Tally(NamedTuple):
    """A term's partial residuals as pseudo-responses, binned under each warp, per unit of information."""

    diagonal: Float[Array, "warps nodes"]  # with `beside`, the tridiagonal Gram matrix of the nodes
    beside: Float[Array, "warps nodes"]
    response: Float[Array, "warps nodes"]


@dataclass(frozen=True)
class Term(ABC):
    size: int
    nodes: int
    degrees: tuple[int, ...]
    warps: tuple[float, ...]

    grows: ClassVar[bool] = False  # it has a bandwidth, and more functions could show more
    pivots: ClassVar[bool] = False  # a few far rows could turn it, whatever the loss

    @property
    def group_count(self) -> int:
        return 5

    @abstractmethod
    def lay_out(self, column: Distribution, supported: Float[Array, "2"]) -> Axis:
        """Along the leading axis of warps."""

    @abstractmethod
    def functions(self, axis: Axis, shape: Shape, density: Float[Array, "nodes"]) -> Functions:
        """`density` is each node's share of the rows. A function that is 0 throughout is not in use."""

    def few(self, count: Array) -> Array:
        """Of so many rows, the most beyond a long gap that nothing can check."""
        return 0 * count

    def freedom(self, axis: Axis, shape: Shape, density: Array) -> Float[Array, ""]:
        """About the degrees of freedom that the term has by itself, without the constant."""
        return backend(density).xp.minimum(axis.distinct - 1, self.size).astype(density.dtype)

    def given(self, share: Array) -> Shape:
        """The shape with this bandwidth, and the first degree and warp."""
        xp = backend(share).xp
        return Shape(
            xp.full_like(share, WIDE), xp.asarray(int(self.pivots), xp.int32), xp.zeros((), xp.int32)
        )

    def choose(
        self, axis: Axis, tally: Tally, now: Shape, variance: Array, pull: Array, count: Array
    ) -> tuple[Shape, Array]:
        """The likeliest shape, and by how much it lowers -2 log likelihood."""
        return self.given(now.share), 0 * now.share

    def stiff(self, axis: Axis, density: Array, freedom: Array) -> Functions:
        """A few functions for the start, with at most about `freedom` degrees of freedom."""
        return self.functions(axis, self.given(axis.width), density)

    def loose(self, axis: Axis, shape: Shape, density: Array) -> Functions:
        """Functions for bands and tests, none of them a combination of the others and a constant."""
        return self.functions(axis, shape, density)

    def groups(self, axis: Axis) -> Float[Array, "groups nodes"]:
        """Functions that are never negative and add up to 1, in which the log of the noise is written."""
        xp = backend(axis.rank).xp
        knots = xp.arange(self.group_count, dtype=axis.rank.dtype)[:, None]
        return xp.maximum(1 - abs(axis.rank * (self.group_count - 1) - knots), 0)

    def runs(self, sides: Float[Array, "3 nodes"]) -> Int[Array, "nodes"]:
        """Stretches whose rows are far off on one side, numbered from 1, and 0 elsewhere.

        `sides` counts the rows that are near, far above and far below.
        """
        xp = backend(sides).xp
        return xp.zeros(self.nodes, xp.int32)

    def is_feature(self, low: Float[Array, "runs"], high: Float[Array, "runs"]) -> Bool[Array, "runs"]:
        """Whether a run belongs to the term, given a low and a high quantile of its residuals, in scales."""
        return low <= high

    def is_coarse(self, axis: Axis, shape: Shape, density: Array, scores: Float[Array, "nodes"]) -> Array:
        """Whether more functions would show more. `scores` are binned, and their squares add up to 1."""
        return backend(scores).xp.asarray(False)

    def _unwarped(self, nodes: Array, rank: Array, column: Distribution) -> Axis:
        xp = backend(nodes).xp
        zero = xp.zeros_like(column.rest)
        parts = nodes, rank, xp.zeros_like(rank), zero, nodes[-1] - nodes[0], column.distinct
        return Axis(*(xp.stack([part] * len(self.warps)) for part in parts))


def smooth_ranks(points: Float[Array, "nodes"], quantiles: Float[Array, "levels"]) -> Float[Array, "nodes"]:
    """From 0 at the first point to 1 at the last, with no steps, which a curve would otherwise inherit."""
    xp, index = backend(points).xp, np.arange(QUANTILES)
    spread = quantiles[-3] - quantiles[2]
    local = quantiles[np.minimum(index + 3, QUANTILES - 1)] - quantiles[np.maximum(index - 3, 0)]
    t = (points - quantiles[:, None]) / xp.where(spread > 0, local + 0.02 * spread, 1)[:, None]
    ranks = (t / xp.sqrt(1 + t * t)).sum(axis=0)
    return (ranks - ranks[0]) / (ranks[-1] - ranks[0])
