"""What stands in for the rows while a fit finds its start."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxrbf.core.smooth.design import Block, Design, is_kind
from jaxrbf.data.problem import Settings

_EDGE_SHARE, _EDGE_ROWS = 0.1, 25  # an edge is the lesser of these
_EDGE_DISCOUNT = 5  # the outermost row counts 1 / (1 + this)


def stand_in(design: Design, settings: Settings) -> Block:
    return _edges_discounted(design, settings) if len(design.blocks.y) == 1 else _pilot(design)


def _pilot(design: Design) -> Block:
    """One block that stands for all the rows, on which a large fit finds its start.

    Rows are drawn systematically, and more often from thinly filled nodes, so that tails and rare
    levels are not missed. Each one's `prob` makes up for its chance of being drawn.
    """
    rarity = 1 / (design.density + 1 / design.count)
    chance = lax.map(lambda block: block.information * block.read(rarity), design.blocks)
    ends, size = jnp.cumsum(chance.ravel()), chance.shape[1]
    step = ends[-1] / size
    drawn = jnp.searchsorted(ends, (jnp.arange(size, dtype=ends.dtype) + 0.5) * step)
    block, row = jnp.divmod(drawn, size)
    rows = jax.tree.map(lambda leaf: leaf[block, ..., row].T, design.blocks)
    used = rows.count > 0
    return rows._replace(
        count=used.astype(ends.dtype), prob=jnp.where(used, chance[block, row] / step / rows.mass, 1)
    )


def _edges_discounted(design: Design, settings: Settings) -> Block:
    """The rows, with less say for those at a covariate's ends, which have neighbours on one side only."""
    below = design.below
    depth = jnp.minimum(below, 1 - below) / jnp.minimum(_EDGE_SHARE, _EDGE_ROWS / design.count)
    discount = _EDGE_DISCOUNT * jnp.maximum(1 - depth, 0) * ~is_kind(settings, "factor")[:, None]
    rows = jax.tree.map(lambda leaf: leaf[0], design.blocks)
    return rows._replace(prob=rows.prob * (1 + rows.read(discount)))
