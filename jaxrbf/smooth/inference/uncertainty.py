"""The covariance of a fit's curves, and what is read from it. It holds nothing of the rows."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import ndtr, ndtri, stdtrit

from jaxrbf.smooth.grids import Grid
from jaxrbf.smooth.inference.gridded import OfLevels, OfProducts, Reading
from jaxrbf.smooth.inference.shape import DEVIATES
from jaxrbf.smooth.tables import locate, rises
from jaxrbf.smooth.terms.curve import LOOSER

_DRAWS = 4000
_BAND_POINTS = 256
_PEAKS = 1.1  # an interaction's simultaneous band is wider by this, for what smoothing takes off its peaks


def spans(owner: Int[np.ndarray, "columns"]) -> list[slice]:
    """Each term's columns."""
    return [slice(*np.searchsorted(owner, [term, term + 1])) for term in range(owner.max() + 1)]


class Uncertainty(NamedTuple):
    """Points `x` are centred as the fit's rows were. Column 0 is the intercept, and belongs to no term."""

    nodes: Float[np.ndarray, "terms nodes"]
    functions: Float[np.ndarray, "nodes curves"]  # centred, each at its own term's nodes
    owner: Int[np.ndarray, "curves"]
    covariance: Float[np.ndarray, "columns columns"]  # in scales; the interactions' follow the curves'
    bias: Float[np.ndarray, "terms nodes"]  # in scales: how much smoothing may have taken off, as at a corner
    scale: float
    p_values: Float[np.ndarray, "terms"]
    residual_df: Float[np.ndarray, ""]
    correlation: Float[np.ndarray, "terms"]  # of neighbouring errors along each term
    departure: Float[np.ndarray, "deviates"]  # of the errors' quantiles from Student's
    widening: Float[np.ndarray, "terms nodes"]  # the log of a factor on a new row's noise, for a small level
    grids: tuple[Grid, ...] = ()
    doubts: tuple[Any, ...] = ()  # for each grid, `OfProducts` or `OfLevels`

    def standard_errors(self, x: Float[np.ndarray, "points terms"]) -> Float[np.ndarray, "points terms"]:
        return self._errors(self._at(x))

    def contrast_errors(self, x: np.ndarray, baseline: Float[np.ndarray, "terms"]) -> np.ndarray:
        """Of each term's difference from its value at `baseline`."""
        pairs = zip(self._at(x), self._at(baseline[None]), strict=True)
        return self._errors(
            [Reading(a.functions - b.functions, a.span, a.variance + b.variance) for a, b in pairs]
        )

    def slope_errors(self, x: Float[np.ndarray, "points terms"], sides: dict[int, int]) -> np.ndarray:
        """A narrower bandwidth widens a slope's error faster than a value's. Half of that is taken back.

        `sides` says along which of its own an interaction has a slope.
        """
        node, readings = locate(self.nodes, x.T).node % self.nodes.shape[1], []
        for span, nodes, own in zip(spans(self.owner), self.nodes, node, strict=True):
            looser = LOOSER**0.5 if span.stop - span.start > 1 else 1
            readings.append(Reading(looser * rises(nodes, self.functions[:, span].T).T[own], span))
        for grid, doubt in zip(self.grids, self.doubts, strict=True):
            if (term := int(grid.term)) in sides:
                readings[term] = doubt.slope(grid, x, sides[term])
        return self._errors(readings)

    def line_error(self, term: int) -> float:
        """The standard error of a term's slope, given that it is a straight line."""
        span, nodes = spans(self.owner)[term], self.nodes[term]
        gains = self.functions[:, span] - self.functions[0, span]
        line = np.linalg.lstsq(gains, (nodes - nodes[0]) / np.ptp(nodes))[0]
        sizes = np.sqrt(abs(np.diag(self.covariance)[span]))
        correlations = self.covariance[span, span] / np.outer(sizes, sizes)
        precision = line / sizes @ np.linalg.lstsq(correlations, line / sizes)[0]
        return self.scale / np.ptp(nodes) / np.sqrt(precision)

    def prediction_error(self, x: Float[np.ndarray, "points terms"]) -> Float[np.ndarray, "points"]:
        """The standard error of the intercept plus all terms."""
        functions, readings = np.zeros((len(x), len(self.covariance))), self._at(x)
        functions[:, 0] = 1
        for reading in readings:
            functions[:, reading.span] += reading.functions
        # The errors of nested factors' effects cancel in a row, unless one of its levels is new.
        seen, alone = np.ones(len(x), bool), np.zeros(len(x))
        for grid, doubt in zip(self.grids, self.doubts, strict=True):
            if isinstance(doubt, OfLevels):
                cells = grid.cells(x)
                seen, alone = seen & (cells.read(grid.mass) > 0), alone + cells.read(doubt.alone)
        variance = np.where(seen, alone, sum(reading.variance for reading in readings))
        return self.scale * Reading(functions, slice(None), variance).errors(self.covariance)

    def noise_factor(self, x: Float[np.ndarray, "points terms"]) -> Float[np.ndarray, "points"]:
        return np.exp(locate(self.nodes, x.T).within().each(self.widening).max(axis=0))

    def error_limits(self, level: float) -> Float[np.ndarray, "2"]:
        """Between which this share of the errors lie, in scales."""
        below = np.array([1 - level, 1 + level]) / 2
        return stdtrit(float(self.residual_df), below) + np.interp(ndtri(below), DEVIATES, self.departure)

    def bias_allowance(self, x: Float[np.ndarray, "points terms"]) -> Float[np.ndarray, "points terms"]:
        """What a simultaneous band adds. Standard errors allow for the bias only on average along a curve."""
        return self.scale * np.column_stack(list(map(np.interp, x.T, self.nodes, self.bias)))

    def multipliers(self, level: float, simultaneous: bool) -> Float[np.ndarray, "terms"]:
        """How many standard errors a band reaches to either side."""
        below = np.full(len(self.nodes), (1 + level) / 2)
        if simultaneous:
            below = np.maximum(below, self._widest(level))
        return stdtrit(float(self.residual_df), below)

    def _widest(self, level: float) -> list[float]:
        """For each term, the normal probability of the deviate that all its points keep within."""
        readings = []
        for span in spans(self.owner):
            functions = self.functions[:, span]
            functions = functions[np.r_[True, np.diff(functions, axis=0).any(axis=1)]]
            points = np.linspace(0, len(functions) - 1, min(len(functions), _BAND_POINTS)).round().astype(int)
            readings.append(Reading(functions[points], span))
        widest = [ndtr(self._within(reading, level)) for reading in readings]
        for grid, doubt in zip(self.grids, self.doubts, strict=True):
            if isinstance(doubt, OfProducts):
                widest[grid.term] = ndtr(
                    _PEAKS * self._within(doubt.where_rows_are(grid, 2 * _BAND_POINTS), level)
                )
            else:  # Sidak's bound
                widest[grid.term] = (1 + level ** (1 / np.count_nonzero(grid.mass))) / 2
        return widest

    def _within(self, reading: Reading, level: float) -> float:
        values, vectors = np.linalg.eigh(self.covariance[reading.span, reading.span])
        # The symmetric root, so that the draws do not depend on the eigenvectors' signs.
        root = reading.functions @ (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
        root /= np.maximum(np.linalg.norm(root, axis=1, keepdims=True), 1e-300)
        deviates = np.abs(root @ np.random.default_rng(0).standard_normal((len(values), _DRAWS)))
        return np.quantile(deviates.max(axis=0), level)

    def _at(self, x: np.ndarray) -> list[Reading]:
        places, readings = locate(self.nodes, x.T), []
        for span, node, share in zip(
            spans(self.owner), places.node % self.nodes.shape[1], places.share, strict=True
        ):
            table = self.functions[:, span]
            readings.append(Reading(table[node] + share[:, None] * np.diff(table, axis=0)[node], span))
        for grid, doubt in zip(self.grids, self.doubts, strict=True):
            readings[grid.term] = doubt.at(grid, x)
        return readings

    def _errors(self, readings: list[Reading]) -> Float[np.ndarray, "points terms"]:
        return self.scale * np.column_stack([reading.errors(self.covariance) for reading in readings])
