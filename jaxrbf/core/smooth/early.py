"""What stands in for the rows while a fit finds its start."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxrbf.core.smooth.design import Block, Design

PILOT_ROWS = 16384
_EDGE_SHARE, _EDGE_ROWS = 0.1, 25  # an edge is the lesser of these
_EDGE_DISCOUNT = 5  # the outermost row counts 1 / (1 + this)


def pilot(design: Design) -> Block:
    """One block that stands for all the rows, on which a large fit finds its start.

    Rows are drawn systematically, and more often from thinly filled nodes, so that tails and rare
    levels are not missed. Each one's `prob` makes up for its chance of being drawn.
    """
    rarity = 1 / (design.density + 1 / design.count)
    chance = lax.map(lambda block: block.information * block.read(rarity), design.blocks)
    ends = jnp.cumsum(chance.ravel())
    step = ends[-1] / PILOT_ROWS
    drawn = jnp.searchsorted(ends, (jnp.arange(PILOT_ROWS, dtype=ends.dtype) + 0.5) * step)
    block, row = jnp.divmod(drawn, chance.shape[1])
    rows = jax.tree.map(lambda leaf: leaf[block, ..., row].T[None], design.blocks)
    used = rows.count > 0
    return rows._replace(
        count=used.astype(ends.dtype), prob=jnp.where(used, chance[block, row] / step / rows.mass, 1)
    )


def edges_discounted(design: Design) -> Block:
    """The rows, with less say for those at either end of a covariate, which have neighbours on one side only."""
    below = jnp.cumsum(design.shares, axis=1) - design.shares / 2
    depth = jnp.minimum(below, 1 - below) / jnp.minimum(_EDGE_SHARE, _EDGE_ROWS / design.count)
    discount = _EDGE_DISCOUNT * jnp.maximum(1 - depth, 0)
    return design.blocks._replace(
        prob=lax.map(lambda block: block.prob * (1 + block.read(discount)), design.blocks)
    )
