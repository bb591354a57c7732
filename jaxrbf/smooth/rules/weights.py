"""How much evidence repeated or weighted rows are.

Whole weights and equal rows may be frequencies, as in a counted table. Or they are copies, as from a join,
survey weights or class weights. Taking copies for evidence would make the curves follow the noise.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxrbf.problem import Rows
from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.algebra.interpolation import shifted
from jaxrbf.smooth.rows import Layout
from jaxrbf.smooth.terms import Terms
from jaxrbf.smooth.working import Batch

# That a pair of rows with equal x is equal in y too, over the odds that chance gives: for rows to be copies,
# and for weights to be no frequencies.
_ODDS, _WEIGHTED_ODDS = 30, 3
_NEARBY = 1 / 3  # the share of either factor that is also asked for over the odds of neighbours
_UNLIKELY = 14  # -2 log 0.1%. So many ordered pairs must be due by chance, for their lack to mean anything
_NEARLY_ALL = 0.9
_MANY, _COARSE = 30, 0.1  # with fewer repeated rows, a response that so many pairs share may just follow x
_FEW = 10  # rows: so many counts over 2, or a table so small with one y at each x, show nothing
_STRETCHES = 8  # of a covariate's range, within which rows are neighbours
_SMALL = 0.01  # the fewest counts of 1, and of 2, in an incomplete table, for each greater count


class _Ties(NamedTuple):
    """By value of x, of x and y, and of y: each value's sum at its last place in order, and 0 elsewhere."""

    counts: Float[Array, "3 rows"]
    rows: Float[Array, "3 rows"]
    values: Float[Array, "3"]  # how many there are
    pairs: Float[Array, "3"]  # of equal rows: ordered, and each row with itself
    alike: Float[Array, "3"]  # the count that is equal to a typical row
    total: Float[Array, ""]  # of the counts
    chance: Float[Array, ""]  # that two rows are equal in y
    nearby: Float[Array, ""]  # that two neighbours are, which a strong signal makes likelier

    def agree(self, odds: float, one: Array | float, repeated: Array) -> Bool[Array, ""]:
        """Whether equal x have equal y at these odds over chance's. `one` is the count of one observation."""
        (same_x, same_row, _), chance, extra = self.alike, self.chance, (repeated - 1).clip(0)
        agreeing, differing = same_row - one, odds * (same_x - same_row)
        extras, squares = backend(extra).sums(extra, extra**2)
        widely = (chance < _COARSE) | (extras**2 > _MANY * squares)
        over_neighbours = agreeing * (1 - self.nearby) >= self.nearby * _NEARBY * differing
        least = _UNLIKELY * one**2 / self.total
        return widely & over_neighbours & (agreeing * (1 - chance) > chance * (differing + least))


def design_effect(batches: list[Batch], terms: Terms, layout: Layout) -> Float[Array, ""]:
    """Kish's (1965) design effect, by which the counts overstate the rows; or 1."""
    ops = backend(batches[0].y)
    count = ops.xp.concatenate([batch.count for batch in batches])
    total, squares, weighted = ops.sums(count, count**2, count * (count - 1) != 0)
    of_weights = squares / total

    def of_ties() -> Float[Array, ""]:
        keys = ops.constant(ops.xp.concatenate([_keys(batch, terms) for batch in batches], axis=1))
        return _of_ties(_ties(keys, count, total, layout.family.step), count, keys[2], of_weights)

    # Unweighted rows that all differ need no sort.
    return ops.cond((layout.axes.distinct.max() != total) | (weighted > 0), of_ties, lambda: of_weights)


def effect_of_prob(rows: Rows) -> Float[Array, ""]:
    """The factor by which the masses overstate the counts, in the same sense."""
    total, squares = backend(rows.y).sums(mass := rows.count / rows.prob, mass / rows.prob)
    return squares / total


def _of_ties(ties: _Ties, count: Array, y: Array, of_weights: Array) -> Float[Array, ""]:
    ops, (same_x, same_row, _), cells = backend(count), ties.alike, ties.values[1]
    xp, counted = ops.xp, _may_be_frequencies(ties, count, y)
    one = xp.where(counted & (of_weights > 1), 1, of_weights)
    repeated = xp.where(counted, ties.counts[1], ties.rows[1])
    least = xp.where(ties.rows[1] > 0, ties.counts[1], xp.inf).min()
    repeating, no_multiples = ops.sums(repeated > 1, ties.counts[1] % least != 0)

    # It is no copying if a few values of x fix y, as when a shop is shut.
    everywhere = (same_row > _NEARLY_ALL * same_x) | (2 * repeating > cells)
    copied = ties.agree(_ODDS, one, repeated) & everywhere
    multiples = counted & (least > 1) & (cells > _MANY) & (no_multiples == 0)
    return xp.where(copied, same_row, xp.where(multiples, least, one))


def _ties(keys: Float[Array, "5 rows"], count: Float[Array, "rows"], total: Array, step: Array) -> _Ties:
    ops = backend(count)
    xp, (values, through) = ops.xp, ops.sort_counted(ops.xp.where(count > 0, keys, np.inf), count)
    last = values != xp.concatenate([values[:, 1:], xp.full_like(values[:, :1], xp.inf)], axis=1)
    counts = _by_value(through, last)
    rows = _by_value(xp.arange(1, len(count) + 1, dtype=count.dtype), last[:3])
    (distinct, squares), (pairs,) = ops.sums(last, counts**2), ops.sums(rows**2)
    same_x, same_row, same_y, near, near_with_y = alike = squares / total
    # Rows that differ in x may not overlap in y, so the least gap of y is a second guide.
    chance = xp.maximum((same_y - same_row) / (total - same_x + 1e-9), xp.minimum(step, 1) / 2)
    # A few neighbours may all agree by luck, so one more is taken to differ.
    neighbours = distinct[0] - distinct[3]
    nearby = (near_with_y - same_row) / (abs(near - same_x) + 1e-9) * neighbours / (neighbours + 1)
    return _Ties(counts[:3], rows, distinct[:3], pairs, alike[:3], total, chance, nearby.clip(0, 1))


def _may_be_frequencies(ties: _Ties, count: Float[Array, "rows"], y: Float[Array, "rows"]) -> Bool[Array, ""]:
    """Whole weights are, unless there are many rows and counting would hardly have made them."""
    ops = backend(count)
    used = count > 0
    values_of_x, cells, kinds = ties.values
    at_x, in_cell, _ = ties.pairs
    xp, indicators = ops.xp, (used, count == 1, count == 2, count > 2, count != count.round())
    rows, ones, twos, more, fractions, total_y = ops.sums(*indicators, count * y)

    high = y > total_y / ties.total
    sides = xp.stack([used & high, used & ~high])
    by_class = (xp.where(sides, count, 0).max(axis=1) <= xp.where(sides, count, xp.inf).min(axis=1)).all()
    # A table has every y equally often at each x, or else some of its cells are empty and some nearly so.
    # The bound is what a sample's chi-square falls below by a chance of about 0.1%.
    df = ((kinds - 1) * values_of_x).clip(1)
    complete = kinds * in_cell - at_x < (kinds - 1) * rows / 2 * xp.exp(-_UNLIKELY / df)
    no_small = ~complete & (more > _FEW) & (xp.minimum(ones, twos) < _SMALL * more)
    # Its rows at one x differ in y more often than a sample's, whose weights each stand behind one y alone.
    as_sampled = at_x - in_cell <= 1.1 * (1 - ties.chance) * (at_x - rows)
    unmixed = as_sampled & ties.agree(_WEIGHTED_ODDS, 1, ties.counts[1])
    # A sample would have some equal rows, where a table has each once.
    each_once = (cells == rows) & (ties.chance * (at_x - rows) > _UNLIKELY)

    enough = rows > xp.where(cells == values_of_x, _FEW, _MANY)
    sampled = enough & (twos + more > 0) & ~each_once & (by_class | no_small | unmixed)
    return (fractions == 0) & ~sampled


def _by_value(through: Float[Array, "*keys rows"], last: Bool[Array, "*keys rows"]) -> Array:
    """From running sums over sorted rows: each value's sum at its last row, and 0 at the others."""
    return last * (through - shifted(backend(through).running_max(through * last)))


def _keys(batch: Batch, terms: Terms) -> Float[Array, "5 rows"]:
    """Numbers that are equal for equal x, equal rows, equal y, neighbours, and neighbours with equal y."""
    (node, fraction), y = batch.places[0], batch.y.clip(-1e3, 1e3)
    mixing = np.sqrt(np.arange(len(node), dtype=y.dtype) + np.pi)[:, None]
    x = (mixing * (node.astype(y.dtype) + fraction.clip(-1e3, 1e3))).sum(axis=0)
    widths = np.array([1 if term.has_levels else terms.nodes // _STRETCHES for term in terms], node.dtype)
    near = (mixing * (node // widths[:, None]).astype(y.dtype)).sum(axis=0)
    return backend(y).xp.stack([x, x + y, y, near, near + y])
