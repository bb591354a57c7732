"""A score test, for each term, of whether the noise varies along it."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.ops import segment_sum
from jaxtyping import Float

from jaxrbf.core.smooth.design import Block, is_kind
from jaxrbf.core.smooth.objective import Objective, Plan, Point
from jaxrbf.core.smooth.phases import Weighing, scale_terms
from jaxrbf.runtime.mapping import each

_GROUPS = 5  # of equal size along a covariate. A factor's groups are its levels.
_FAR = 3  # scales
_TRIFLE = 0.04  # a spread of the log of the scale, or of the share of far rows, that does not matter


def unevenness(objective: Objective, point: Point, plan: Plan) -> Float[Array, "terms"]:
    """Normal deviates, the larger of two.

    One is from the rows that the fit keeps. A group far noisier than the rest has few of those, so the other
    is from the rows far off on both sides. A cluster of outliers on one side has no say in either.
    """
    design, settings, nodes = objective.design, objective.settings, objective.nodes

    def sums(block: Block, rows: Weighing) -> tuple[Array, Array]:
        score = jnp.subtract(*scale_terms(rows.judged, objective.spent(plan), plan.phase, settings)[:2])
        score = jnp.where(rows.judged == rows.residual, score, 0)  # rows with slack say nothing of the noise
        columns = jnp.stack([score, rows.judged > _FAR, rows.judged < -_FAR])
        return each(lambda column: block.bin(block.count * column, nodes), columns), block.count @ score**2

    binned, square = (part * design.information for part in objective.total(sums, point, plan))
    group = (_GROUPS * design.below).astype(jnp.int32)
    group = jnp.where(
        is_kind(settings, "factor")[:, None], jnp.arange(nodes), jnp.minimum(group, _GROUPS - 1)
    )
    columns = jnp.moveaxis(jnp.concatenate([design.count * design.shares[None], binned]), 0, 2)
    rows, score, above, below = jnp.moveaxis(
        jax.vmap(partial(segment_sum, num_segments=nodes))(columns, group), 2, 0
    )

    totals = jnp.stack([score, jnp.minimum(above, below)])
    mean, rate = means = totals.sum(axis=2, keepdims=True) / design.count
    variances = jnp.stack([rows * (square / design.count - mean**2) + 1e-30, rows * rate + 1])
    squares = (totals - means * rows) ** 2
    between = jnp.sum(squares / jnp.where(rows > 0, rows, 1), axis=2) / design.count

    # Wilson and Hilferty's cube root makes a chi-square normal.
    freedom = jnp.maximum(jnp.sum(rows > 0, axis=1) - 1, 1).astype(between.dtype)
    ratio = jnp.sum(squares / variances, axis=2) / freedom
    deviates = (jnp.cbrt(ratio) - 1 + 2 / (9 * freedom)) * jnp.sqrt(4.5 * freedom)
    return jnp.where((between > _TRIFLE**2) & jnp.isnan(design.tied), deviates, 0).max(axis=0)
