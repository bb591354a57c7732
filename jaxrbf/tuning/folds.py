"""Refitting without some rows. A fold is a vector of counts, not a new shape."""

from collections.abc import Callable

from jax import Array
from jaxtyping import Float

from jaxrbf.data.problem import Refits, Rows, Settings, Solution
from jaxrbf.runtime.mapping import each

Solve = Callable[[Rows, Array | None, Array | None, Settings], Solution]


def refit_each(
    solve: Solve,
    rows: Rows,
    counts: Float[Array, "folds rows"],
    bandwidth: Float[Array, "terms"],
    scale: Float[Array, ""] | None,
    settings: Settings,
) -> Refits:
    """For a method that shares no work between its folds."""

    def refit(count: Float[Array, "rows"]) -> Refits:
        solution = solve(rows._replace(count=count), bandwidth, scale, settings)
        return Refits(solution.intercept + solution.curves.components(rows.x).sum(axis=1), solution.converged)

    return each(refit, counts)
