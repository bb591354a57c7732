"""Cross-validation of one candidate, for either method."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxrbf.data.problem import Rows, Settings
from jaxrbf.tuning.methods import METHODS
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
    bandwidth: Float[Array, "terms"], rows: Rows, folds: Folds, scale: Array | None, settings: Settings
) -> Validation:
    """Predict each row from a fit without its fold, and score the errors."""
    rows, label = jax.tree.map(jnp.asarray, (rows, folds.label))
    groups = min(folds.count, -(-folds.count * len(label) // _GROUP_ELEMENTS))
    numbers = jnp.arange(folds.count + -folds.count % groups, dtype=label.dtype).reshape(groups, -1)

    def predict(predictions: Array, group: Int[Array, "folds"]) -> tuple[Array, Array]:
        held_out = label == group[:, None]
        refits = METHODS[settings.method].refit(rows, rows.count * ~held_out, bandwidth, scale, settings)
        predictions += jnp.where(held_out, refits.fitted, 0).sum(axis=0)
        return predictions, jnp.sum(~refits.converged & held_out.any(axis=1))

    with jax.default_matmul_precision("highest"):
        predictions, unsettled = lax.scan(
            predict, jnp.where(label < 0, jnp.nan, jnp.zeros_like(rows.y)), numbers
        )
        weight = jnp.where(label < 0, 0, rows.count / rows.prob)
        return Validation(predictions, score(rows.y - predictions, weight, settings.loss), unsettled.sum())
