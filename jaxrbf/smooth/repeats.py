"""How much evidence repeated or weighted rows are.

Independent rows with the same x would differ in y. Where they hardly ever do, the repeats are copies, as from
a join or from weights, and taking them for evidence would make the curves follow the noise.
"""

import numpy as np
from jaxtyping import Float, Int

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.sample import Block
from jaxrbf.smooth.tables import shifted

_COPIES = 0.9  # the share of the pairs with equal x that have equal y too
_BY_CHANCE = 0.1  # a response that so many of all pairs share is too coarse to tell


def copies(blocks: list[Block], distinct: Int[Array, "terms"]) -> Float[Array, ""]:
    """Kish's (1965) design effect, by which the counts overstate the rows; or 1."""
    ops = backend(blocks[0].y)
    xp, count = ops.xp, ops.xp.concatenate([block.count for block in blocks])
    if xp is np and distinct.max() == count.sum() and (count == 1).all():  # which spares many rows a sort
        return count[0]
    values, through = ops.sort_counted(ops.constant(xp.concatenate(list(map(_keys, blocks)), axis=1)), count)
    last = values != xp.concatenate([values[:, 1:], xp.full_like(values[:, :1], xp.inf)], axis=1)
    before, total = shifted(ops.running_max(through * last)), through[0, -1]
    same_x, same_row, same_y = (last * (through - before) ** 2).sum(axis=1) / total
    return xp.where((same_row > _COPIES * same_x) & (same_y < _BY_CHANCE * total), same_row, 1)


def _keys(block: Block) -> Float[Array, "3 rows"]:
    """Numbers that are equal for equal x, equal rows and equal y."""
    (node, share), y = block.under(0), block.y.clip(-1e3, 1e3)
    mixing = np.sqrt(np.arange(len(node), dtype=share.dtype) + np.pi)[:, None]
    x = (mixing * (node.astype(share.dtype) + share.clip(-1e3, 1e3))).sum(axis=0)
    return backend(y).xp.stack([x, x + y, y])
