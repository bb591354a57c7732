"""What two covariates do together, beyond what each does alone: a surface, curves by level, or cells.

Its functions are the products of those of its two sides. Its penalty has a part for the roughness along each
number, and one for its size, by which it shrinks away where it is not there.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from jaxrbf.runtime.backends import Array, backend, leafwise
from jaxrbf.smooth.distribution import Distribution
from jaxrbf.smooth.joint import Patch
from jaxrbf.smooth.terms.gridded import Gridded
from jaxrbf.smooth.terms.term import Axis, Term, even_grid

_STIFF = 4  # functions along a number, for the start
_ROWS_PER_FUNCTION = 12  # of a pilot
_POWER = 6  # of the wave number, in the penalty
_COARSE = 0.2  # the degrees of freedom of a side's last function, as a share of those of its first
_MOST_SIDE, _MOST = 32, 2100  # functions, to which a side and the whole may grow


@dataclass(frozen=True)
class Interaction(Gridded):
    """Its own column is 0."""

    columns: tuple[int, int]
    sides: tuple[Term, Term]  # with the nodes and the size that they have here
    departs: tuple[bool, bool]  # each side's functions have mean 0, since another term holds that

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(side.nodes for side in self.sides)

    @property
    def centred(self) -> bool:
        return not any(isinstance(side, Gridded) and not side.centred for side in self.sides)

    @property
    def least_rows(self) -> int:
        return _ROWS_PER_FUNCTION * math.prod(side.size for side in self.sides)

    @property
    def group_count(self) -> int:
        return 1

    def may_grow(self, most: Float[Array, ""], count: Float[Array, ""]) -> Bool[Array, ""]:
        size = math.prod(side.size << side.grows for side in self.sides)
        return (most > 0) & (2 * size < count) & (size <= _MOST and 2 * self.size <= _MOST_SIDE)

    def lay_out(self, column: Distribution) -> Axis:
        grid = even_grid(self.nodes, column.least) + 0 * column.least
        return self._unwarped(grid, grid, column)

    def frame(self, index: int, columns: Distribution) -> tuple[tuple[int, ...], tuple[Array, ...]]:
        own = (leafwise(lambda leaf, j=j: leaf[j : j + 1], columns) for j in self.columns)
        return self.columns, tuple(side.side_nodes(one) for side, one in zip(self.sides, own, strict=True))

    def patch(self, mass: Array, count: Array, stiff: bool = False) -> Patch:
        xp, (tables, parts) = backend(mass).xp, _products(self.sides, stiff, mass.dtype)
        shares = mass.sum(axis=1), mass.sum(axis=0)
        sides = tuple(
            xp.asarray(table) - (table @ share)[:, None] * departs
            for table, share, departs in zip(tables, shares, self.departs, strict=True)
        )
        return Patch(sides, xp.asarray(parts), xp.ones(len(parts), mass.dtype) / count)

    def outgrown(self, passed: Float[Array, "size"], distinct: Array) -> Bool[Array, ""]:
        xp, table = backend(passed).xp, passed.reshape(self.sides[0].size, -1)
        coarse = xp.asarray(False)
        for axis, (side, column) in enumerate(zip(self.sides, self.columns, strict=True)):
            if side.grows:
                along = table.sum(axis=1 - axis)
                coarse |= (along[-1] > _COARSE * xp.maximum(along[0], 1)) & (distinct[column] > side.size + 1)
        return coarse


@lru_cache(maxsize=32)
def _products(sides: tuple[Term, Term], stiff: bool, dtype: Any) -> tuple[list[np.ndarray], np.ndarray]:
    """Each side's functions, and the parts of the penalty."""
    own = [side.side(min(side.size, _STIFF) if stiff and side.grows else side.size) for side in sides]
    numbers = np.meshgrid(*(side.numbers for side in own), indexing="ij")
    parts = [np.ones(numbers[0].size), *(number.ravel() ** _POWER for number in numbers if number.any())]
    return [side.functions.astype(dtype) for side in own], np.array(parts, dtype)
