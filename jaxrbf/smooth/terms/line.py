"""A straight line."""

from collections.abc import Iterator

import numpy as np

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.distribution import Distribution
from jaxrbf.smooth.terms.term import (
    Axis,
    Density,
    Effect,
    FittedTerm,
    Functions,
    Margin,
    Smoothness,
    Term,
    even_grid,
    smooth_ranks,
)

_FEW = 0.25  # of the rows


class Line(Term):
    """Its nodes stop short of its far rows. Those lie beyond them, where a table goes on straight."""

    pivots = True

    @classmethod
    def effects(cls, fitted: FittedTerm) -> Iterator[Effect]:
        yield "slope", *fitted.slope()

    def few(self, count: Array) -> Array:
        return _FEW * count

    def lay_out(self, column: Distribution) -> Axis:
        least = column.least
        width = backend(least).xp.where(column.greatest > least, column.greatest - least, 1)
        grid = even_grid(self.nodes, least) + 0 * width
        rank = smooth_ranks(grid, ((column.quantiles - least) / width).clip(0, 1))
        return self.unwarped(least + width * grid, rank, column)

    def functions(self, axis: Axis, smoothness: Smoothness, density: Density) -> Functions:
        line = (even_grid(density.shape[1], density) - 0.5) * (axis.distinct > 1)[:, None]
        return line[:, None], 0 * line[:, :1]

    def margin(self, size: int) -> Margin:
        return Margin(3**0.5 * np.linspace(-1, 1, self.nodes)[None], np.zeros(1))


class Constant(Line):
    """The term of a covariate that has proved constant. It keeps its place, with a column of zeros."""

    is_written = is_estimated = False

    @classmethod
    def effects(cls, fitted: FittedTerm) -> Iterator[Effect]:
        return iter(())
