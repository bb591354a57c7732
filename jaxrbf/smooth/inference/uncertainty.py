"""The covariance of a fit's terms, and what is read from it. It holds nothing of the rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy.special import ndtri, stdtrit

from jaxrbf.smooth.algebra.interpolation import locate
from jaxrbf.smooth.inference.linearised import spans_of
from jaxrbf.smooth.inference.shape import DEVIATES
from jaxrbf.smooth.inference.terms import Combination, CurveErrors, LevelErrors, Points, TensorErrors


@dataclass(frozen=True)
class Uncertainty:
    """Points `x` are centred as the fit's rows were. Column 0 is the intercept, and belongs to no term."""

    nodes: Float[np.ndarray, "terms nodes"]
    functions: Float[np.ndarray, "nodes curves"]  # of the first block: centred, each at its term's nodes
    owner: Int[np.ndarray, "curves"]
    others: tuple[TensorErrors | LevelErrors, ...]  # of the other blocks
    covariance: Float[np.ndarray, "columns columns"]  # of the dense coefficients, in `unit`
    bias: Float[np.ndarray, "terms nodes"]  # in `unit`: how much smoothing may have taken off, as at a corner
    unit: float
    p_values: Float[np.ndarray, "terms"]
    residual_df: Float[np.ndarray, ""]
    correlation: Float[np.ndarray, "terms"]  # of neighbouring errors along each term
    departure: Float[np.ndarray, "deviates"]  # of the errors' quantiles from Student's
    widening: Float[np.ndarray, "terms nodes"]  # the log of a factor on a new row's noise, for a small level

    @cached_property
    def terms(self) -> list[Any]:
        """Each term's part."""
        others, spans = {int(part.table.term): part for part in self.others}, enumerate(spans_of(self.owner))
        return [
            others.get(j) or CurveErrors(j, self.nodes[j], self.functions.T[span].copy(), span)
            for j, span in spans
        ]

    def errors(self, combinations: Iterable[Combination]) -> Points:
        return self.unit * np.column_stack([each.errors(self.covariance) for each in combinations])

    def standard_errors(self, x: Points) -> Points:
        return self.errors(term.at(x) for term in self.terms)

    def slope_errors(self, x: Points, sides: dict[int, int]) -> Points:
        """`sides` says along which side an interaction has a slope."""
        return self.errors(term.slope(x, sides.get(j, 0)) for j, term in enumerate(self.terms))

    def prediction_error(self, x: Points) -> Float[np.ndarray, "points"]:
        """The standard error of the intercept plus all terms."""
        functions, parts = np.zeros((len(x), len(self.covariance))), [term.at(x) for term in self.terms]
        functions[:, 0] = 1
        for part in parts:
            functions[:, part.span] += part.functions
        in_row = sum(part.in_row for part in parts)
        variance = np.where(np.isnan(in_row), sum(part.variance for part in parts), in_row)
        return self.errors([Combination(functions, slice(None), variance)])[:, 0]

    def noise_factor(self, x: Points) -> Float[np.ndarray, "points"]:
        return np.exp(locate(self.nodes, x.T).within().each(self.widening).max(axis=0))

    def error_limits(self, level: float) -> Float[np.ndarray, "2"]:
        """Between which this share of the errors lie, in scales."""
        below = np.array([1 - level, 1 + level]) / 2
        return stdtrit(float(self.residual_df), below) + np.interp(ndtri(below), DEVIATES, self.departure)

    def bias_allowance(self, x: Points) -> Points:
        """What a simultaneous band adds. Standard errors allow for the bias only on average along a curve."""
        return self.unit * np.column_stack(list(map(np.interp, x.T, self.nodes, self.bias)))

    def multipliers(self, level: float, simultaneous: bool) -> Float[np.ndarray, "terms"]:
        """How many standard errors a band reaches to either side."""
        below = np.full(len(self.nodes), (1 + level) / 2)
        if simultaneous:
            below = np.maximum(below, [term.simultaneous(self.covariance, level) for term in self.terms])
        return stdtrit(float(self.residual_df), below)
