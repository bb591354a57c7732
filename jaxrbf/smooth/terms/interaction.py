"""What two covariates do together, beyond what each does alone: a surface, curves by level, or cells.

Its functions are the products of those of its two sides. Its penalty has a part for the roughness along each
number, and one for its size, by which it shrinks away where it is not there.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxrbf.runtime.backends import Array, backend, leafwise
from jaxrbf.smooth.algebra.blocks import TensorBlock
from jaxrbf.smooth.distribution import Distribution
from jaxrbf.smooth.terms.misfit import is_run, shortest_run
from jaxrbf.smooth.terms.standalone import Standalone
from jaxrbf.smooth.terms.term import Axis, Term, even_grid

_STIFF, _MOST_STIFF = 4, 256  # functions in the start: along a number, and in all
_ROWS_PER_FUNCTION, _ROWS_PER_CELL = 12, 40  # of a subsample
_POWER = 6  # of the frequency, in the penalty
_COARSE = 0.35  # degrees of freedom, of a product with a side's last function
_RADII = (1, 2, 4, 8)  # of the windows in which runs are sought, in 64ths of a side
_FREE = 128  # functions, beyond which it grows only with four rows for each
_MOST_SIDE, _MOST = 32, 2100  # functions, to which a side and the whole may grow


@dataclass(frozen=True)
class Interaction(Standalone):
    """Its column is 0."""

    columns: tuple[int, int]
    sides: tuple[Term, Term]  # with the nodes and the size that they have here
    departs: tuple[bool, bool]  # each side's functions have mean 0, since another term holds that

    is_written = False

    @classmethod
    def between(
        cls,
        columns: Any,
        sides: list[Term],
        hidden: list[bool],
        size: int,
        nodes: int,
        warps: tuple[float, ...],
    ) -> Self:
        """Of two terms, which are `hidden` if they have no main effect."""
        along: Any = tuple(
            replace(side, nodes=max(side.size, 2))
            if side.has_levels
            else replace(
                side, nodes=65 if size <= 16 else 129, size=size if side.has_bandwidth else side.size
            )
            for side in sides
        )
        # A factor's levels depart from the other side's main effect, if it has one. Random ones, from 0.
        departs: Any = tuple(
            not side.has_levels or not (side.is_random or other)
            for side, other in zip(sides, hidden[::-1], strict=True)
        )
        return cls(size, nodes, (1,), warps, columns, along, departs)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(side.nodes for side in self.sides)

    @property
    def is_centred(self) -> bool:
        return not any(side.is_random for side in self.sides)

    @property
    def least_rows(self) -> int:
        functions = math.prod(side.size for side in self.sides)
        return functions * (_ROWS_PER_CELL if self.is_discrete else _ROWS_PER_FUNCTION)

    @property
    def starts(self) -> bool:
        return math.prod(_STIFF if side.has_bandwidth else side.size for side in self.sides) <= _MOST_STIFF

    @property
    def is_discrete(self) -> bool:
        return all(side.has_levels for side in self.sides)

    @property
    def group_count(self) -> int:
        return 1

    def may_grow(self, most: Float[Array, ""], count: Float[Array, ""]) -> Bool[Array, ""]:
        size = math.prod(side.size << side.has_bandwidth for side in self.sides)
        return (most > 0) & (4 * (size - _FREE) < count) & (size <= _MOST and 2 * self.size <= _MOST_SIDE)

    def lay_out(self, column: Distribution) -> Axis:
        grid = even_grid(self.nodes, column.least) + 0 * column.least
        return self.unwarped(grid, grid, column)

    def frame(self, index: int, columns: Distribution) -> tuple[tuple[int, ...], tuple[Array, ...]]:
        ones = (leafwise(lambda leaf, j=j: leaf[j : j + 1], columns) for j in self.columns)
        return self.columns, tuple(side.margin_nodes(one) for side, one in zip(self.sides, ones, strict=True))

    def block(self, mass: Array, count: Array, stiff: bool = False) -> TensorBlock:
        xp, (tables, parts) = backend(mass).xp, _products(self.sides, stiff, mass.dtype)
        shares = mass.sum(axis=1), mass.sum(axis=0)
        sides = tuple(
            xp.asarray(table) - (table @ share)[:, None] * departs
            for table, share, departs in zip(tables, shares, self.departs, strict=True)
        )
        # From a rough first guess, since a smooth one may never find what is fine.
        rough = 1 if stiff else (_STIFF / self.size) ** _POWER
        first = np.array([1] + [rough] * (len(parts) - 1), mass.dtype)
        return TensorBlock(xp.asarray(parts), first / count, sides)

    def is_outgrown(self, edf: Float[Array, "size"], distinct: Array) -> Bool[Array, ""]:
        xp, table = backend(edf).xp, edf.reshape(self.sides[0].size, -1)
        coarse = xp.asarray(False)
        for axis, (side, column) in enumerate(zip(self.sides, self.columns, strict=True)):
            if side.has_bandwidth:
                finest = table.swapaxes(0, axis)[-1]
                coarse |= (finest.max() > _COARSE) & (distinct[column] > side.size + 1)
        return coarse

    def regions(self, sides: Float[Array, "3 down across"]) -> Int[Array, "down across"]:
        """Runs are sought in square windows."""
        xp, rows, totals = backend(sides).xp, sides.sum(axis=0), sides.sum(axis=(1, 2))
        down, across = (_windows(side, sides.dtype) for side in self.sides)
        within, side = (down @ table @ across for table in (rows, sides[1] - sides[2]))
        opens = is_run(side, within, shortest_run(totals.sum(), totals[1:].max()))
        votes = (down @ (opens * xp.sign(side)) @ across).sum(axis=0)
        return ((votes > 0) + 2 * (votes < 0)).astype("int32")


@lru_cache(maxsize=16)
def _windows(side: Term, dtype: Any) -> Float[np.ndarray, "radii nodes nodes"]:
    """Levels have no neighbours."""
    reach = np.array(_RADII)[:, None, None] * (side.nodes // 64) * (not side.has_levels)
    return (abs(np.arange(side.nodes) - np.arange(side.nodes)[:, None]) <= reach).astype(dtype)


@lru_cache(maxsize=32)
def _products(sides: tuple[Term, Term], stiff: bool, dtype: Any) -> tuple[list[np.ndarray], np.ndarray]:
    """Each side's functions, and the parts of the penalty."""
    margins = [
        side.margin(min(side.size, _STIFF) if stiff and side.has_bandwidth else side.size) for side in sides
    ]
    frequencies = np.meshgrid(*(margin.frequencies for margin in margins), indexing="ij")
    rough = [frequency.ravel() ** _POWER for frequency in frequencies if frequency.any()]
    # Even alone, the part for its size falls off over the finer half of the functions. Or else it fits noise.
    parts = [sum((part * 2**_POWER / part.max() for part in rough), np.ones(frequencies[0].size)), *rough]
    return [margin.functions.astype(dtype) for margin in margins], np.array(parts, dtype)
