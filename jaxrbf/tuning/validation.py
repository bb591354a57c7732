"""Cross-validation of one candidate, for either method."""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxrbf.data.problem import Controls, Refits, Rows, Settings
from jaxrbf.runtime.mapping import each
from jaxrbf.tuning.methods import Solve, method
from jaxrbf.tuning.scores import score

_GROUP_ELEMENTS = 2**20  # folds x rows that are refitted in one go


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Folds:
    label: Int[Array, "rows"]  # from 0; -1 for a row that is never held out, and so not scored
    count: int = field(metadata={"static": True})


class Validation(NamedTuple):
    predictions: Float[Array, "rows"]
    score: Float[Array, ""]
    unsettled: Int[Array, ""]  # folds whose fit did not converge


def validate(
    bandwidth: Float[Array, "terms"], rows: Rows, folds: Folds, controls: Controls, settings: Settings
) -> Validation:
    """Predict each row from a fit without its fold, and score the errors."""
    chosen = method(settings.method)
    refit = chosen.refit or partial(_refit_each, chosen.solve)
    rows, label = jax.tree.map(jnp.asarray, (rows, folds.label))
    groups = min(folds.count, -(-folds.count * len(label) // _GROUP_ELEMENTS))
    numbers = jnp.arange(folds.count + -folds.count % groups, dtype=label.dtype).reshape(groups, -1)

    def predict(predictions: Array, group: Int[Array, "folds"]) -> tuple[Array, Array]:
        held_out = label == group[:, None]
        refits = refit(rows, rows.count * ~held_out, bandwidth, controls, settings)
        predictions += jnp.where(held_out, refits.fitted, 0).sum(axis=0)
        return predictions, jnp.sum(~refits.converged & held_out.any(axis=1))

    with jax.default_matmul_precision("highest"):
        predictions, unsettled = lax.scan(
            predict, jnp.where(label < 0, jnp.nan, jnp.zeros_like(rows.y)), numbers
        )
        weight = jnp.where(label < 0, 0, rows.count / rows.prob)
        return Validation(predictions, score(rows.y - predictions, weight, settings.loss), unsettled.sum())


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
