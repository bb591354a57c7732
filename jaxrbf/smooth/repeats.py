"""How much evidence repeated or weighted rows are.

Whole weights and equal rows may be frequencies, as in a counted table. Or they are copies, as from a join,
survey weights or class weights. Taking copies for evidence would make the curves follow the noise.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxrbf.data.problem import Rows
from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.sample import Block, Layout
from jaxrbf.smooth.tables import shifted

# That a pair of rows with equal x is equal in y too, over the odds that chance gives: for rows to be copies,
# and for weights to be no frequencies.
_ODDS, _WEIGHTED_ODDS = 30, 3
_DISSENT = 14  # ordered pairs that chance would have made differ in y, for the lack of them to mean anything
_NEARLY_ALL = 0.9
_MANY, _COARSE = 30, 0.1  # with fewer repeated rows, a response that so many pairs share may just follow x
_SINGLES = 0.01  # the least share of an incomplete table's rows that are counted once


class _Ties(NamedTuple):
    """By value of x, of x and y, and of y: each value's sum at its last place in order, and 0 elsewhere."""

    counts: Float[Array, "3 rows"]
    rows: Float[Array, "3 rows"]
    chance: Float[Array, ""]  # that two rows are equal in y

    @property
    def values(self) -> Array:
        return (self.rows > 0).sum(axis=1)

    @property
    def alike(self) -> Float[Array, "3"]:
        """The count that is equal to a typical row."""
        return (self.counts**2).sum(axis=1) / self.counts[0].sum()

    def agree(self, odds: float, one: Array | float, repeated: Array) -> Bool[Array, ""]:
        """Whether equal x have equal y at these odds over chance's. `one` is the count of one observation."""
        (same_x, same_row, _), chance, extra = self.alike, self.chance, (repeated - 1).clip(0)
        differing = odds * (same_x - same_row) + _DISSENT * one**2 / self.counts[0].sum()
        widely = (chance < _COARSE) | (extra.sum() ** 2 > _MANY * extra @ extra)
        return widely & ((same_row - one) * (1 - chance) > chance * differing)


def copies(blocks: list[Block], layout: Layout) -> Float[Array, ""]:
    """Kish's (1965) design effect, by which the counts overstate the rows; or 1."""
    ops = backend(blocks[0].y)
    count = ops.xp.concatenate([block.count for block in blocks])
    of_weights = count @ count / count.sum()
    # Unweighted rows that all differ need no sort.
    plain = (layout.axes.distinct.max() == count.sum()) & (count * (count - 1) == 0).all()
    return ops.cond(~plain, lambda: _design_effect(blocks, count, of_weights, layout), lambda: of_weights)


def of_prob(rows: Rows) -> Float[Array, ""]:
    """The factor by which the masses overstate the counts, in the same sense."""
    mass = rows.count / rows.prob
    return mass @ (1 / rows.prob) / mass.sum()


def _design_effect(blocks: list[Block], count: Array, of_weights: Array, layout: Layout) -> Float[Array, ""]:
    ops = backend(count)
    xp, keys = ops.xp, ops.constant(ops.xp.concatenate(list(map(_keys, blocks)), axis=1))
    ties = _ties(keys, count, layout.response.step)
    (same_x, same_row, _), (values_of_x, cells, kinds) = ties.alike, ties.values
    counted = _may_be_frequencies(ties, count, keys[2])
    one = xp.where(counted & (count > 1).any(), 1, of_weights)
    repeated = xp.where(counted, ties.counts[1], ties.rows[1])

    # It is no copying if a few values of x fix y, as when a shop is shut.
    everywhere = (same_row > _NEARLY_ALL * same_x) | (2 * (repeated > 1).sum() > cells)
    # Nor if labels are all but separated on a grid that the rows fill, so that they must share their x.
    separated = (kinds == 2) & (cells > values_of_x) & (2 * values_of_x >= layout.grid_size)
    copied = ties.agree(_ODDS, one, repeated) & everywhere & ~separated

    least = xp.where(ties.rows[1] > 0, ties.counts[1], xp.inf).min()
    multiples = counted & (least > 1) & (cells > _MANY) & (ties.counts[1] % least == 0).all()
    return xp.where(copied, same_row, xp.where(multiples, least, one))


def _ties(keys: Float[Array, "3 rows"], count: Float[Array, "rows"], step: Array) -> _Ties:
    ops, total = backend(count), count.sum()
    xp, (values, through) = ops.xp, ops.sort_counted(ops.xp.where(count > 0, keys, np.inf), count)
    last = values != xp.concatenate([values[:, 1:], xp.full_like(values[:, :1], xp.inf)], axis=1)
    places = xp.arange(1, len(count) + 1, dtype=count.dtype)
    ties = _Ties(_by_value(through, last), _by_value(places, last), step)
    same_x, same_row, same_y = ties.alike
    # Rows that differ in x may not overlap in y, so the least gap of y is a second guide.
    return ties._replace(
        chance=xp.maximum((same_y - same_row) / (total - same_x + 1e-9), xp.minimum(step, 1) / 2)
    )


def _may_be_frequencies(ties: _Ties, count: Float[Array, "rows"], y: Float[Array, "rows"]) -> Bool[Array, ""]:
    """Whole weights are, unless there are many rows and no counting could have made them."""
    xp, used, kinds = backend(count).xp, count > 0, ties.values[2].astype(count.dtype)
    rows, (at_x, in_cell, _) = ties.rows[0].sum(), (ties.rows**2).sum(axis=1)

    high = y > count @ y / count.sum()
    sides = xp.stack([used & high, used & ~high])
    by_class = (xp.where(sides, count, 0).max(axis=1) <= xp.where(sides, count, xp.inf).min(axis=1)).all()
    # A table lists every y equally often at each x, or else some of its cells are empty and some nearly so.
    complete = kinds * in_cell - at_x < (kinds - 1) * rows / 2
    no_singles = ~complete & ((count == 1).sum() < _SINGLES * rows)
    # Its rows at one x differ in y more often than a sample's, whose weights each stand behind one y alone.
    as_sampled = at_x - in_cell <= 1.1 * (1 - ties.chance) * (at_x - rows)
    unmixed = as_sampled & ties.agree(_WEIGHTED_ODDS, 1, ties.counts[1])

    sampled = (rows > _MANY) & (count > 1).any() & (by_class | no_singles | unmixed)
    return (count == count.round()).all() & ~sampled


def _by_value(through: Float[Array, "*keys rows"], last: Bool[Array, "*keys rows"]) -> Array:
    """From running sums over sorted rows: each value's own sum at its last row, and 0 at the others."""
    return last * (through - shifted(backend(through).running_max(through * last)))


def _keys(block: Block) -> Float[Array, "3 rows"]:
    """Numbers that are equal for equal x, equal rows and equal y."""
    (node, share), y = block.under(0), block.y.clip(-1e3, 1e3)
    mixing = np.sqrt(np.arange(len(node), dtype=share.dtype) + np.pi)[:, None]
    x = (mixing * (node.astype(share.dtype) + share.clip(-1e3, 1e3))).sum(axis=0)
    return backend(y).xp.stack([x, x + y, y])
