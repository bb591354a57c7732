"""What a fit of the default method leaves behind."""

from typing import Any, NamedTuple

from jaxtyping import Bool, Float

from jaxrbf.problem import Rows, Solution
from jaxrbf.runtime.backends import Array, backend, leafwise
from jaxrbf.smooth.algebra.blocks import TermBlock
from jaxrbf.smooth.algebra.interpolation import locate, slopes_of
from jaxrbf.smooth.algebra.tables import TermTable
from jaxrbf.smooth.families.family import Family, Units
from jaxrbf.smooth.rows import Layout, place
from jaxrbf.smooth.rules.far_rows import without_far_rows
from jaxrbf.smooth.terms import Terms
from jaxrbf.smooth.terms.term import Axis, Smoothness
from jaxrbf.smooth.working import Estimate, Noise, Working, weigh


class Predictor(NamedTuple):
    """All that predicts. The curves go on straight beyond their nodes, and the noise stays level."""

    nodes: Float[Array, "terms nodes"]
    values: Float[Array, "terms nodes"]
    noise_nodes: Float[Array, "terms knots"]
    log_noise: Float[Array, "terms knots"]
    noise_limits: Float[Array, "2"]
    inflation: Float[Array, "terms knots"]
    range: Float[Array, "2 terms"]  # beyond which a term stays level
    tables: tuple[TermTable, ...] = ()  # of the terms that are blocks by themselves

    @property
    def is_uneven(self) -> Bool[Array, ""]:
        """Whether the noise or the inflation differs from point to point."""
        return self.log_noise.any() | self.inflation.any()

    def components(self, x: Float[Array, "points terms"]) -> Float[Array, "points terms"]:
        ops, x = backend(self.values), x.clip(*self.range)
        values = locate(self.nodes, x.T).each(self.values)
        for table in self.tables:
            values = ops.with_line(values, table.term, table.at(x))
        return values.T

    def slopes(self, x: Float[Array, "points terms"]) -> Float[Array, "points terms"]:
        slopes = slopes_of(self.nodes, self.values).ravel()[locate(self.nodes, x.T).node].T
        return slopes * (x == x.clip(*self.range))

    def noise(self, x: Float[Array, "points terms"], scale: Array) -> Noise:
        ops, tables = backend(self.inflation), (self.log_noise, self.noise_limits, self.inflation)
        factor, inflation = ops.cond(
            self.is_uneven,
            lambda: Noise.at(locate(self.noise_nodes, x.T), scale, *tables)[1:],
            lambda: Noise.constant(scale, ops.xp.asarray(x[:, 0], self.inflation.dtype))[1:],
        )
        return Noise(scale, factor, inflation)

    def noise_factors(self, x: Float[Array, "points terms"]) -> Float[Array, "points terms"]:
        logs = locate(self.noise_nodes, x.T).within().each(self.log_noise)
        return backend(x).xp.exp(logs.T.clip(*self.noise_limits))


class FittedTerms(NamedTuple):
    """The predictor, and what else the inference and the leave-one-out step need to linearise the fit."""

    predictor: Predictor
    family: Family
    axes: Axis
    density: Float[Array, "terms nodes"]
    blocks: tuple[TermBlock, ...]  # after the first
    active: Bool[Array, "terms intervals"] | None  # where monotone curves are held level
    isolated: Float[Array, "terms"]  # rows so far from all others that nothing checks them
    trusted: Bool[Array, "terms"]  # a line has taken its far rows back
    design_effect: Float[Array, ""]  # by which the counts overstate the evidence
    narrowest: Bool[Array, "terms"]  # a higher resolution would show more
    grows: Bool[Array, "terms"]  # and is allowed

    def components(self, x: Float[Array, "points terms"]) -> Float[Array, "points terms"]:
        return self.predictor.components(x)

    def noise(self, x: Float[Array, "points terms"], scale: Array) -> Noise:
        return self.predictor.noise(x, scale)


def smoothness_of(solution: Solution[FittedTerms]) -> Smoothness:
    return Smoothness(solution.bandwidth / solution.curves.axes.width, solution.degree, 0 * solution.degree)


def estimate_of(solution: Solution[FittedTerms], terms: Terms) -> Estimate:
    """In the family's unit, and without the intercept and the offsets, which `reweigh` leaves to the rows."""
    predictor, family = solution.curves.predictor, solution.curves.family
    unit = family.unit(solution.scale)
    tables = predictor.values * ~terms.offsets[:, None], *(table.values for table in predictor.tables)
    noise = predictor.log_noise, predictor.noise_limits, predictor.inflation / unit
    return Estimate(family, tuple(table / unit for table in tables), 1.0, *noise, predictor.is_uneven)


def reweigh(rows: Rows, solution: Solution[FittedTerms], terms: Terms, limit: Any) -> Working:
    """The rows under a finished fit. No residual or place lies further out than `limit`."""
    fitted = solution.curves
    units = Units(solution.intercept, fitted.family.unit(solution.scale), limit)
    axes = leafwise(lambda leaf: leaf[:, None], fitted.axes)
    layout = Layout(axes, fitted.predictor.tables, units, fitted.family, fitted.isolated, total=None)
    return weigh(without_far_rows(place(rows, terms, layout), fitted.trusted), estimate_of(solution, terms))
