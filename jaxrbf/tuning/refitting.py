"""Exact cross-validation: one fit for each fold."""

from functools import partial

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxrbf.problem import Controls, Refits, Rows, Settings
from jaxrbf.runtime.mapping import each
from jaxrbf.tuning.methods import Solve, method

_GROUP_ELEMENTS = 2**20  # folds x rows that are refitted in one go


def refitted(
    bandwidth: Float[Array, "terms"],
    rows: Rows,
    label: Int[Array, "rows"],
    numbers: Int[Array, "folds"],
    controls: Controls,
    settings: Settings,
) -> tuple[Float[Array, "rows"], Int[Array, ""]]:
    """Each row's prediction from the fit without its fold, and how many fits did not converge."""
    chosen, count = method(settings.method), len(numbers)
    refit = chosen.refit or partial(_refit_each, chosen.solve)
    groups = min(count, -(-count * len(label) // _GROUP_ELEMENTS))

    def predict(predictions: Array, group: Int[Array, "folds"]) -> tuple[Array, Array]:
        held_out = label == group[:, None]
        refits = refit(rows, rows.count * ~held_out, bandwidth, controls, settings)
        predictions += jnp.where(held_out, refits.fitted, 0).sum(axis=0)
        return predictions, jnp.sum(~refits.converged & held_out.any(axis=1))

    padded = jnp.pad(numbers, (0, -count % groups), constant_values=len(label))
    predictions, unsettled = lax.scan(predict, jnp.zeros_like(rows.y), padded.reshape(groups, -1))
    return predictions, unsettled.sum()


def _refit_each(
    solve: Solve,
    rows: Rows,
    counts: Float[Array, "folds rows"],
    bandwidth: Array,
    controls: Controls,
    settings: Settings,
) -> Refits:
    """For a method that shares no work between its folds. A fold is a vector of counts, not a new shape."""

    def refit(count: Float[Array, "rows"]) -> Refits:
        solution = solve(rows._replace(count=count), bandwidth, controls, settings)
        return Refits(solution.intercept + solution.curves.components(rows.x).sum(axis=1), solution.converged)

    return each(refit, counts)
