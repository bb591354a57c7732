"""How much evidence repeated or weighted rows are.

Independent rows with the same x are equal in y only by chance. Where they are so far more often, the repeats
are copies, as from a join or from weights. Taking them for evidence would make the curves follow the noise.
"""

import numpy as np
from jaxtyping import Float, Int

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.sample import Block
from jaxrbf.smooth.tables import shifted

_ODDS = 30  # that a pair of rows with equal x is equal in y too, over the odds that chance gives
_NEARLY_ALL = 0.9
_CELLS, _COARSE = 30, 0.1  # with fewer values of x, a response that so many pairs share may just follow x


def copies(blocks: list[Block], distinct: Int[Array, "terms"], step: Array | None) -> Float[Array, ""]:
    """Kish's (1965) design effect, by which the counts overstate the rows; or 1. `step` is y's least gap."""
    ops = backend(blocks[0].y)
    count = ops.xp.concatenate([block.count for block in blocks])
    if step is None:
        return _of_weights(count)
    plain = (distinct.max() == count.sum()) & (count * (count - 1) == 0).all()  # which spares a sort
    return ops.cond(~plain, lambda: _design_effect(blocks, count, step), lambda: count @ count / count.sum())


def _design_effect(blocks: list[Block], count: Array, step: Float[Array, ""]) -> Float[Array, ""]:
    ops = backend(count)
    xp = ops.xp
    values, through = ops.sort_counted(ops.constant(xp.concatenate(list(map(keys, blocks)), axis=1)), count)
    last = values != xp.concatenate([values[:, 1:], xp.full_like(values[:, :1], xp.inf)], axis=1)
    before, total = shifted(ops.running_max(through * last)), through[0, -1]
    merged = last * (through - before)
    same_x, same_row, same_y = (merged**2).sum(axis=1) / total
    # Rows that differ in x may not overlap in y, so a lattice's step is a second guide.
    chance = xp.maximum((same_y - same_row) / (total - same_x + 1e-9), xp.minimum(step, 1) / 2)
    copied = same_row * (1 - chance) > _ODDS * chance * (same_x - same_row)
    copied &= (chance < _COARSE) | (total > _CELLS * same_x)
    # Nor is it copying if a few values of x fix y, as when a shop is shut.
    copied &= (same_row > _NEARLY_ALL * same_x) | (2 * (merged[1] == 1).sum() < (merged[1] > 0).sum())
    return xp.where(copied, same_row, _of_weights(count))


def _of_weights(count: Float[Array, "rows"]) -> Float[Array, ""]:
    """Weights that are not whole cannot be frequencies. For 0s and 1s both agree, but not in derivative."""
    are_frequencies = (count == count.round()).all() & (count > 1).any()
    return backend(count).xp.where(~are_frequencies, count @ count / count.sum(), 1)


def keys(block: Block) -> Float[Array, "3 rows"]:
    """Numbers that are equal for equal x, equal rows and equal y."""
    (node, share), y = block.under(0), block.y.clip(-1e3, 1e3)
    mixing = np.sqrt(np.arange(len(node), dtype=share.dtype) + np.pi)[:, None]
    x = (mixing * (node.astype(share.dtype) + share.clip(-1e3, 1e3))).sum(axis=0)
    return backend(y).xp.stack([x, x + y, y])
