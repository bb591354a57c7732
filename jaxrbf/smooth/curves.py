"""What a fit of the default method leaves behind."""

from typing import Any, NamedTuple

from jaxtyping import Bool, Float

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.families.family import Family
from jaxrbf.smooth.grids import Grid
from jaxrbf.smooth.joint import Patch
from jaxrbf.smooth.sample import Frame
from jaxrbf.smooth.tables import locate, rises
from jaxrbf.smooth.terms import Terms
from jaxrbf.smooth.terms.term import Axis, Shape
from jaxrbf.smooth.weighing import Tables, noise_and_slack


class Tabulated(NamedTuple):
    """All that predicts. The curves go on straight beyond their nodes, and the noise stays level."""

    nodes: Float[Array, "terms nodes"]
    values: Float[Array, "terms nodes"]
    noise_nodes: Float[Array, "terms marks"]
    log_noise: Float[Array, "terms marks"]
    noise_limits: Float[Array, "2"]
    slack: Float[Array, "terms marks"]
    reach: Float[Array, "2 terms"]  # beyond which a term stays level
    grids: tuple[Grid, ...] = ()  # of the terms that are no curves

    def components(self, x: Float[Array, "points terms"]) -> Float[Array, "points terms"]:
        ops, x = backend(self.values), x.clip(*self.reach)
        values = locate(self.nodes, x.T).each(self.values)
        for grid in self.grids:
            values = ops.with_line(values, grid.term, grid.at(x))
        return values.T

    def slopes(self, x: Float[Array, "points terms"]) -> Float[Array, "points terms"]:
        slopes = rises(self.nodes, self.values).ravel()[locate(self.nodes, x.T).node].T
        return slopes * (x == x.clip(*self.reach))

    def noise_factors(self, x: Float[Array, "points terms"]) -> Float[Array, "points terms"]:
        return backend(x).xp.exp(
            locate(self.noise_nodes, x.T).within().each(self.log_noise).T.clip(*self.noise_limits)
        )

    def row_scales(self, x: Float[Array, "points terms"], scale: Array) -> Float[Array, "points"]:
        ops = backend(self.slack)

        def uneven() -> Array:
            noise, slack = noise_and_slack(
                locate(self.noise_nodes, x.T), self.log_noise, self.noise_limits, self.slack
            )
            return scale * noise + slack

        return ops.cond(self.log_noise.any() | self.slack.any(), uneven, lambda: ops.xp.full(len(x), scale))


class Curves(NamedTuple):
    table: Tabulated
    axes: Axis
    density: Float[Array, "terms nodes"]
    stranded: Float[Array, "terms"]  # rows so far from all others that nothing checks them
    trusted: Bool[Array, "terms"]  # a line has taken its far rows back
    patches: tuple[Patch, ...]  # of the grids
    flat: Bool[Array, "terms steps"] | None  # where monotone curves are held level
    family: Family | None
    repeats: Float[Array, ""]  # by which the counts overstate the evidence
    narrowest: Bool[Array, "terms"]  # a higher resolution would show more
    grows: Bool[Array, "terms"]  # and is allowed

    def components(self, x: Float[Array, "points terms"]) -> Float[Array, "points terms"]:
        return self.table.components(x)

    def row_scales(self, x: Float[Array, "points terms"], scale: Array) -> Float[Array, "points"]:
        return self.table.row_scales(x, scale)


def unit_of(solution: Any) -> Any:
    """In which a finished fit is weighed again: its scale, or a link's own."""
    return solution.scale if solution.curves.family is None else 1.0


def frame_of(solution: Any, limit: Any) -> Frame:
    table = solution.curves.table
    return Frame(
        table.nodes[:, None],
        table.grids,
        solution.intercept,
        unit_of(solution),
        limit,
        solution.curves.family,
    )


def tables_of(solution: Any, terms: Terms, tuning: Array) -> Tables:
    """For rows in `frame_of` it, which carry the intercept and the offsets."""
    table, unit = solution.curves.table, unit_of(solution)
    uneven, grids = (
        table.log_noise.any() | table.slack.any(),
        tuple(grid.values / unit for grid in table.grids),
    )
    own = (
        table.values * ~terms.offsets[:, None] / unit,
        table.log_noise,
        table.noise_limits,
        table.slack / unit,
    )
    return Tables(*own, uneven, 1.0, 0, tuning, grids, solution.curves.family)


def shape_of(solution: Any) -> Shape:
    return Shape(solution.bandwidth / solution.curves.axes.width, solution.degree, 0 * solution.degree)
