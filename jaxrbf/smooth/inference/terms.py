"""Each term's part of the covariance, in the family's unit. There is one class for each kind of block."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr

from jaxrbf.smooth.algebra.interpolation import interpolate, locate, slopes_of
from jaxrbf.smooth.algebra.tables import TermTable

Points = Float[np.ndarray, "points terms"]
Covariance = Float[np.ndarray, "columns columns"]
_DRAWS, _BAND_POINTS = 4000, 256
_PEAKS = 1.1  # an interaction's simultaneous band is wider by this, for what smoothing takes off its peaks
_SLOPES = 0.7**0.5  # a band's rougher prior widens a slope's error faster than a value's: half is taken back


class Combination(NamedTuple):
    """A term at some points: a linear combination of some dense coefficients, plus an independent error."""

    functions: Float[np.ndarray, "points size"]
    span: slice
    variance: Any = 0.0  # of that error
    in_row: Any = 0.0  # the same in a row's sum, where nested factors' errors cancel; NaN for a new level

    def __sub__(self, other: "Combination") -> "Combination":
        return Combination(self.functions - other.functions, self.span, self.variance + other.variance)

    def errors(self, covariance: Covariance) -> Float[np.ndarray, "points"]:
        shared = np.einsum("ij,ij->i", self.functions @ covariance[self.span, self.span], self.functions)
        return np.sqrt(np.maximum(shared, 0) + self.variance)

    def largest_deviate(self, covariance: Covariance, level: float) -> float:
        """That all points keep within, by simulation."""
        values, vectors = np.linalg.eigh(covariance[self.span, self.span])
        # The symmetric root, so that the draws do not depend on the eigenvectors' signs.
        root = self.functions @ (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
        root /= np.maximum(np.linalg.norm(root, axis=1, keepdims=True), 1e-300)
        deviates = np.abs(root @ np.random.default_rng(0).standard_normal((len(values), _DRAWS)))
        return np.quantile(deviates.max(axis=0), level)


class CurveErrors(NamedTuple):
    term: int
    nodes: Float[np.ndarray, "nodes"]
    functions: Float[np.ndarray, "size nodes"]  # centred
    span: slice

    def at(self, x: Points) -> Combination:
        (node,), (fraction,) = locate(self.nodes[None], x[None, :, self.term])
        return Combination(interpolate(self.functions, node, fraction).T, self.span)

    def slope(self, x: Points, side: int) -> Combination:
        (node,), _ = locate(self.nodes[None], x[None, :, self.term])
        factor = _SLOPES if len(self.functions) > 1 else 1
        return Combination(factor * slopes_of(self.nodes, self.functions).T[node], self.span)

    def simultaneous(self, covariance: Covariance, level: float) -> float:
        """The normal probability of the deviate that the whole term keeps within."""
        functions = self.functions.T[np.r_[True, np.diff(self.functions).any(axis=0)]]
        points = np.linspace(0, len(functions) - 1, min(len(functions), _BAND_POINTS)).round().astype(int)
        return ndtr(Combination(functions[points], self.span).largest_deviate(covariance, level))

    def line_error(self, covariance: Covariance) -> float:
        """The standard error of the slope, given that the term is a straight line."""
        width, rises = np.ptp(self.nodes), self.functions.T - self.functions[:, 0]
        line = np.linalg.lstsq(rises, (self.nodes - self.nodes[0]) / width)[0]
        sizes = np.sqrt(abs(np.diag(covariance)[self.span]))
        correlations = covariance[self.span, self.span] / np.outer(sizes, sizes)
        return 1 / width / np.sqrt(line / sizes @ np.linalg.lstsq(correlations, line / sizes)[0])


class TensorErrors(NamedTuple):
    table: TermTable
    down: Float[np.ndarray, "j nodes"]
    across: Float[np.ndarray, "k nodes"]
    means: Float[np.ndarray, "size"]  # of the products
    start: np.ndarray  # its first column

    @property
    def span(self) -> slice:
        return slice(int(self.start), int(self.start) + len(self.means))

    def at(self, x: Points) -> Combination:
        return Combination(self.table.places(x).products(self.down, self.across).T - self.means, self.span)

    def slope(self, x: Points, side: int) -> Combination:
        sides = [self.down, self.across]
        sides[side] = slopes_of(self.table.nodes[side], sides[side])
        return Combination(self.table.places(x).at_nodes(side).products(*sides).T, self.span)

    def simultaneous(self, covariance: Covariance, level: float) -> float:
        """Over the nodes that have rows."""
        filled = np.argwhere(self.table.mass > 0)
        down, across = filled[np.random.default_rng(0).permutation(len(filled))[: 2 * _BAND_POINTS]].T
        products = (self.down.T[down, :, None] * self.across.T[across, None]).reshape(len(down), -1)
        return ndtr(_PEAKS * Combination(products - self.means, self.span).largest_deviate(covariance, level))


class LevelErrors(NamedTuple):
    table: TermTable
    loadings: Float[np.ndarray, "levels columns"]  # how each effect moves with the dense coefficients
    variances: Float[np.ndarray, "levels"]  # of the rest of it
    conditional: Float[np.ndarray, "levels"]  # the same, given the other factors' effects
    deviation: Float[np.ndarray, "2"]  # of random effects, and its standard error

    def at(self, x: Points) -> Combination:
        code = self.table.places(x).code
        in_row = np.where(self.table.mass[code] > 0, self.conditional[code], np.nan)
        return Combination(self.loadings[code], slice(None), self.variances[code], in_row)

    def slope(self, x: Points, side: int) -> Combination:
        return Combination(np.zeros((len(x), 0)), slice(0))

    def simultaneous(self, covariance: Covariance, level: float) -> float:
        """Sidak's bound."""
        return (1 + level ** (1 / np.count_nonzero(self.table.mass))) / 2
