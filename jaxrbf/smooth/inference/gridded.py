"""The part of the covariance that belongs to a term with a grid. Its parts are in scales."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxrbf.smooth.grids import Grid
from jaxrbf.smooth.tables import rises


class Reading(NamedTuple):
    """A term at some points: a combination of some dense coefficients, and an error of its own."""

    functions: Float[np.ndarray, "points size"]
    span: slice
    variance: Any = 0.0

    def errors(self, covariance: Float[np.ndarray, "columns columns"]) -> Float[np.ndarray, "points"]:
        shared = np.einsum("ij,ij->i", self.functions @ covariance[self.span, self.span], self.functions)
        return np.sqrt(np.maximum(shared, 0) + self.variance)


class OfProducts(NamedTuple):
    down: Float[np.ndarray, "j nodes"]
    across: Float[np.ndarray, "k nodes"]
    means: Float[np.ndarray, "size"]  # of the products
    start: np.ndarray  # its first column

    @property
    def span(self) -> slice:
        return slice(int(self.start), int(self.start) + len(self.means))

    def at(self, grid: Grid, x: Float[np.ndarray, "points terms"]) -> Reading:
        return Reading(grid.cells(x).products(self.down, self.across).T - self.means, self.span)

    def slope(self, grid: Grid, x: Float[np.ndarray, "points terms"], side: int) -> Reading:
        tables = [self.down, self.across]
        tables[side] = rises(grid.nodes[side], tables[side])
        return Reading(grid.cells(x).at_nodes(side).products(*tables).T, self.span)

    def where_rows_are(self, grid: Grid, most: int) -> Reading:
        filled = np.argwhere(grid.mass > 0)
        down, across = filled[np.random.default_rng(0).permutation(len(filled))[:most]].T
        products = self.down.T[down, :, None] * self.across.T[across, None]
        return Reading(products.reshape(len(down), -1) - self.means, self.span)


class OfLevels(NamedTuple):
    loadings: Float[np.ndarray, "levels columns"]  # how each effect moves with the dense coefficients
    variances: Float[np.ndarray, "levels"]  # of the rest of it
    alone: Float[np.ndarray, "levels"]  # the same, given the other factors' effects: its part in a row's sum
    deviation: Float[np.ndarray, "2"]  # of random effects, and its standard error

    def at(self, grid: Grid, x: Float[np.ndarray, "points terms"]) -> Reading:
        code = grid.cells(x).code
        return Reading(self.loadings[code], slice(None), self.variances[code])
