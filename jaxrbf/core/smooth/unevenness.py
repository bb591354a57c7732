"""A score test, for each term, of whether the noise varies along it."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxrbf.core.smooth.blocks import column_sums
from jaxrbf.core.smooth.design import Block, is_kind
from jaxrbf.core.smooth.objective import Objective, Plan, Point
from jaxrbf.core.smooth.phases import Weighing, scale_terms

_GROUPS = 5  # of equal size along a covariate. A factor's groups are its levels.
_TRIFLE = 0.04  # about the spread of the log of the scale below which it does not matter


def unevenness(objective: Objective, point: Point, plan: Plan) -> Float[Array, "terms"]:
    """Normal deviates. Outliers have no say, so a cluster of them does not pass for noise."""
    design, settings = objective.design, objective.settings

    def sums(block: Block, rows: Weighing) -> tuple[Array, Array]:
        score = jnp.subtract(*scale_terms(rows.residual, objective.spent(plan), plan.phase, settings)[:2])
        counted = block.count * score
        return block.bin(counted, objective.nodes), column_sums([counted, counted * score])

    scores, moments = objective.total(sums, point, plan)
    scores, (mean, square) = (part * design.information / design.count for part in (scores, moments))
    group = (_GROUPS * (jnp.cumsum(design.shares, axis=1) - design.shares / 2)).astype(jnp.int32)
    group = jnp.minimum(group, _GROUPS - 1)
    group = jnp.where(is_kind(settings, "factor")[:, None], jnp.arange(objective.nodes), group)
    pairs = jnp.stack([scores - mean * design.shares, design.shares], axis=2)
    grouped = jax.vmap(lambda values, index: jax.ops.segment_sum(values, index, objective.nodes))(
        pairs, group
    )
    score, share = grouped[..., 0], grouped[..., 1]
    between = jnp.sum(score**2 / jnp.where(share > 0, share, 1), axis=1)

    # Wilson and Hilferty's cube root makes a chi-square normal.
    freedom = jnp.maximum(jnp.sum(share > 0, axis=1) - 1, 1).astype(between.dtype)
    ratio = design.count * between / freedom / jnp.maximum(square - mean**2, 1e-30)
    deviate = (jnp.cbrt(ratio) - 1 + 2 / (9 * freedom)) * jnp.sqrt(4.5 * freedom)
    return jnp.where((between > _TRIFLE**2) & jnp.isnan(design.tied), deviate, 0)
