"""How much evidence repeated or weighted rows are.

Whole weights and equal rows may be frequencies, as in a counted table. Or they are copies, as from a join,
survey weights or class weights. Taking copies for evidence would make the curves follow the noise.
"""

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxrbf.data.problem import Rows
from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.sample import Block
from jaxrbf.smooth.tables import shifted

_ODDS = 30  # that a pair of rows with equal x is equal in y too, over the odds that chance gives
_DISSENT = 14  # ordered pairs that chance would have made differ in y, for the lack of them to mean anything
_NEARLY_ALL = 0.9
_CELLS, _COARSE = 30, 0.1  # with fewer repeated rows, a response that so many pairs share may just follow x
_SINGLES = 0.1  # the least share of a sparse table's rows that are counted once


def copies(blocks: list[Block], distinct: Int[Array, "terms"], step: Array) -> Float[Array, ""]:
    """Kish's (1965) design effect, by which the counts overstate the rows; or 1. `step` is y's least gap."""
    ops = backend(blocks[0].y)
    count = ops.xp.concatenate([block.count for block in blocks])
    of_weights = count @ count / count.sum()
    plain = (distinct.max() == count.sum()) & (count * (count - 1) == 0).all()  # which spares a sort
    return ops.cond(~plain, lambda: _design_effect(blocks, count, of_weights, step), lambda: of_weights)


def of_prob(rows: Rows) -> Float[Array, ""]:
    """The factor by which the masses overstate the counts, in the same sense."""
    mass = rows.count / rows.prob
    return mass @ (1 / rows.prob) / mass.sum()


def _design_effect(blocks: list[Block], count: Array, of_weights: Array, step: Array) -> Float[Array, ""]:
    ops = backend(count)
    xp, total = ops.xp, count.sum()
    keys = ops.constant(xp.concatenate(list(map(_keys, blocks)), axis=1))
    values, through = ops.sort_counted(xp.where(count > 0, keys, xp.inf), count)
    last = values != xp.concatenate([values[:, 1:], xp.full_like(values[:, :1], xp.inf)], axis=1)
    merged = _by_value(through, last)
    same_x, same_row, same_y = (merged**2).sum(axis=1) / total
    cells, rows = merged[1], _by_value(xp.arange(1, len(count) + 1, dtype=count.dtype), last[1])
    counted = _may_be_frequencies(count, keys[2], rows, last[0].sum())
    one = xp.where(counted & (count > 1).any(), 1, of_weights)  # observation, in the counts' unit

    # Rows that differ in x may not overlap in y, so a lattice's step is a second guide.
    chance = xp.maximum((same_y - same_row) / (total - same_x + 1e-9), xp.minimum(step, 1) / 2)
    agreeing, differing = same_row - one, same_x - same_row
    copied = agreeing * (1 - chance) > chance * (_ODDS * differing + _DISSENT * one**2 / total)
    extra = xp.maximum(xp.where(counted, cells, rows) - 1, 0)
    copied &= (chance < _COARSE) | (extra.sum() ** 2 > _CELLS * extra @ extra)
    # Nor is it copying if a few values of x fix y, as when a shop is shut.
    copied &= (same_row > _NEARLY_ALL * same_x) | (2 * (extra > 0).sum() > last[1].sum())

    least = xp.where(last[1], cells, xp.inf).min()
    multiples = counted & (least > 1) & (last[1].sum() > _CELLS) & (cells % least == 0).all()
    return xp.where(copied, same_row, xp.where(multiples, least, one))


def _may_be_frequencies(count: Array, y: Array, rows: Array, values_of_x: Array) -> Bool[Array, ""]:
    """`rows` has, among zeros, the number of rows in each cell of equal x and y.

    A full table has several cells for some x, and about as many rows in each, which a sample has not. A
    sparse table has rows that are counted once, among both its high and its low responses.
    """
    xp, cells, used = backend(count).xp, (rows > 0).sum(), count > 0
    mean = rows.sum() / cells
    full = (rows @ rows / cells - mean**2 <= (mean - 1) / 2) & (values_of_x < xp.maximum(cells, _CELLS))
    high = y > count @ y / count.sum()
    sides = xp.stack([used & high, used & ~high])
    sparse = ((sides & (count == 1)).sum(axis=1) >= _SINGLES * sides.sum(axis=1)).all()
    return (count == count.round()).all() & (full | sparse)


def _by_value(through: Float[Array, "*keys rows"], last: Bool[Array, "*keys rows"]) -> Array:
    """From running sums over sorted rows: each value's own sum at its last row, and 0 at the others."""
    return last * (through - shifted(backend(through).running_max(through * last)))


def _keys(block: Block) -> Float[Array, "3 rows"]:
    """Numbers that are equal for equal x, equal rows and equal y."""
    (node, share), y = block.under(0), block.y.clip(-1e3, 1e3)
    mixing = np.sqrt(np.arange(len(node), dtype=share.dtype) + np.pi)[:, None]
    x = (mixing * (node.astype(share.dtype) + share.clip(-1e3, 1e3))).sum(axis=0)
    return backend(y).xp.stack([x, x + y, y])
