"""The rows as the fit sees them: placed among each term's nodes, with y in standard units."""

from itertools import starmap
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxrbf.problem import Rows
from jaxrbf.robust.losses import Loss
from jaxrbf.runtime.backends import Array, backend, leafwise
from jaxrbf.runtime.blocks import over_blocks, slices
from jaxrbf.runtime.threads import in_threads
from jaxrbf.smooth.algebra.interpolation import Places, locate
from jaxrbf.smooth.algebra.tables import TermTable, bin_all
from jaxrbf.smooth.distribution import Distribution, describe
from jaxrbf.smooth.families.family import Family, Units
from jaxrbf.smooth.terms import Terms
from jaxrbf.smooth.terms.standalone import Standalone
from jaxrbf.smooth.terms.term import Axis, Term
from jaxrbf.smooth.working import Batch, Estimate, WeighedRows, weigh


class Layout(NamedTuple):
    """What rows are placed in. It is a step function of the weights, and has no derivative."""

    axes: Axis  # terms x warps
    tables: tuple[TermTable, ...]  # of the terms that are blocks by themselves
    units: Units
    family: Family
    isolated: Float[Array, "terms"]  # rows so far from all others that nothing checks them
    total: Float[Array, ""]  # the independent observations that the rows are worth

    def only(self, warp: Int[Array, "terms"]) -> "Layout":
        """With no choice of warp left."""
        return self._replace(axes=leafwise(lambda leaf: leaf[:, None], under(self.axes, warp)))

    def unwarped(self) -> "Layout":
        return self.only(np.zeros(len(self.isolated), int))


class PlacedSample(NamedTuple):
    """The rows of one fit. `axes` and `density` have an axis of warps, until `under` picks from it."""

    batches: list[Batch]  # all the rows, or none if the subsample is all
    subsample: Batch  # stands for all the rows where a matrix of rows x functions is needed
    axes: Axis
    density: Float[Array, "terms *warps nodes"]  # each node's share of the mass
    tables: tuple[TermTable, ...]  # with their masses
    count: Float[Array, ""]  # type: ignore[assignment]
    total: Float[Array, ""]  # the count of all the rows, even while only a subsample is fitted

    def under(self, warp: Int[Array, "terms"]) -> "PlacedSample":
        batch, (axes, density) = self.subsample, under((self.axes, self.density), warp)
        if batch.by_warp is not None:
            chosen = under(leafwise(lambda part: part.swapaxes(0, 1), batch.by_warp), warp)
            batch = batch._replace(places=(chosen, *batch.places[1:]))
        return self._replace(subsample=batch, axes=axes, density=density)

    def weighed(self, estimate: Estimate) -> WeighedRows:
        return WeighedRows(weigh(self.subsample, estimate), self.batches)


def under(values: Any, warp: Int[Array, "terms"]) -> Any:
    """From arrays of terms x warps, the one of each term's warp. There are at most two."""

    def chosen(leaf: Array) -> Array:
        is_last = (warp > 0).reshape(-1, *[1] * (leaf.ndim - 2))
        return backend(leaf).xp.where(is_last, leaf[:, -1], leaf[:, 0])

    return leafwise(chosen, values)


def lay_out(rows: Rows, terms: Terms, family: type[Family], loss: Loss) -> Layout:
    ops = backend(rows.y)
    xp, (rows, loss) = ops.xp, ops.constant((rows, loss))
    x, y, count = rows.x, _linked(rows, terms, family), rows.count
    if xp is np and len(slices(*x.shape)) > 1:
        each = in_threads(lambda values: describe(values[None], count), [*x.T, y])
        columns = leafwise(lambda *parts: np.concatenate(parts), *each)
    else:
        columns = describe(xp.concatenate([x.T, y[None]]), count)
    of_x, of_y = (leafwise(itemgetter(part), columns) for part in (slice(-1), -1))

    def axis(term: Term, column: Distribution) -> tuple[Axis, Array]:
        supported, isolated = column.without(term.few(column.count))
        return term.lay_out(supported if loss.is_robust and term.pivots else column), isolated

    def blank_table(index: int, term: Standalone) -> TermTable:
        (sides, nodes), blank = term.frame(index, of_x), xp.zeros(term.shape, y.dtype)
        return TermTable(xp.asarray(index, "int32"), xp.asarray(sides, "int32"), nodes, blank, blank)

    (axes, isolated), tables = terms.each(axis, of_x), tuple(starmap(blank_table, terms.standalone))
    units, first = family.for_response(loss, rows, y, of_y, terms.offset(x))
    return Layout(axes, tables, units, first, isolated, of_y.count[0])


def place(rows: Rows, terms: Terms, layout: Layout) -> Batch:
    """Rows of count 0 too, whose place and response make up the derivative in that count.

    Those are held closer in, so that nothing overflows before it is multiplied by 0.
    """
    xp, (centre, spread, limit), nodes = backend(rows.y).xp, layout.units, layout.axes.nodes
    limit = xp.where(rows.count > 0, limit, xp.minimum(limit, float(np.finfo(rows.y.dtype).eps) ** -0.5))
    y = ((_linked(rows, terms, type(layout.family)) - centre) / spread).clip(-limit, limit)
    observed = layout.family.observed(rows, centre + terms.offset(rows.x))

    (count, warps, size), x = nodes.shape, rows.x.T
    node, fraction = locate(
        nodes.swapaxes(0, 1).reshape(-1, size), xp.tile(x, (warps, 1)) if warps > 1 else x
    )
    node = node.reshape(warps, count, -1) - (count * size * np.arange(warps, dtype=node.dtype))[:, None, None]
    fraction = fraction.reshape(node.shape).clip(-limit, limit)
    places = Places(node[0], fraction[0]), *(table.places(rows.x).limited(limit) for table in layout.tables)
    by_warp = Places(node, fraction) if warps > 1 else None
    return Batch(y, rows.count, rows.count / rows.prob, places, observed, by_warp)


def place_all(rows: Rows, terms: Terms, layout: Layout) -> list[Batch]:
    """In NumPy, in batches that fit into the cache."""
    if backend(rows.y).xp is not np:
        return [place(rows, terms, layout)]
    return in_threads(
        lambda part: place(leafwise(itemgetter(part), rows), terms, layout), slices(*rows.x.shape)
    )


def every_warp(batch: Batch, nodes: int) -> Places:
    """The first block's places, with the warps as further terms."""
    if batch.by_warp is None:
        return batch.places[0]
    (node, fraction), rows = batch.by_warp, len(batch.y)
    offsets = node.shape[1] * nodes * np.arange(len(node), dtype=node.dtype)[:, None, None]
    return Places((node + offsets).reshape(-1, rows), fraction.reshape(-1, rows))


def gather(batches: list[Batch], subsample: Batch, layout: Layout) -> PlacedSample:
    (terms, _, nodes), blanks = layout.axes.nodes.shape, tuple(table.mass for table in layout.tables)
    stacked, others, mass, count = over_blocks(_masses, batches or [subsample], blanks, nodes=nodes)
    tables = tuple(table._replace(mass=at / mass) for table, at in zip(layout.tables, others, strict=True))
    density = stacked.reshape(-1, terms, nodes).swapaxes(0, 1) / mass
    return PlacedSample(batches, subsample, layout.axes, density, tables, count, layout.total)


def _masses(batch: Batch, blanks: tuple[Array, ...], nodes: int) -> tuple:
    stacked = every_warp(batch, nodes).within().bin((nodes,), batch.mass)
    return (
        stacked,
        bin_all(batch.places[1:], blanks, batch.mass),
        *backend(batch.y).sums(batch.mass, batch.count),
    )


def _linked(rows: Rows, terms: Terms, family: type[Family]) -> Float[Array, "rows"]:
    """What the terms are to add up to."""
    y = family.linked(rows.y, rows.trials)
    return y - terms.offset(rows.x) if terms.offsets.any() else y
