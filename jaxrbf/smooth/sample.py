"""The rows as the fit sees them: placed among each term's nodes, with y in standard units."""

from itertools import starmap
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxrbf.problem import Rows
from jaxrbf.runtime.backends import Array, backend, leafwise
from jaxrbf.runtime.blocks import over_blocks, slices
from jaxrbf.runtime.threads import in_threads
from jaxrbf.smooth.distribution import Distribution, describe
from jaxrbf.smooth.families.family import Family, Observed
from jaxrbf.smooth.grids import Grid, bin_all
from jaxrbf.smooth.tables import Places, locate
from jaxrbf.smooth.terms import Terms
from jaxrbf.smooth.terms.gridded import Gridded
from jaxrbf.smooth.terms.term import Axis, Term

TIED = (0.3, 0.9)  # a value of y with a share in this range is a floor or a code, and no guide to the scale


class Response(NamedTuple):
    """What y's own values say of the scale, in standard units."""

    tied: Float[Array, ""]  # a value that it ignores, or NaN
    least_scale: Float[Array, ""]
    step: Float[Array, ""]  # its least gap
    family: Family | None = None  # unless it is Gaussian


class Layout(NamedTuple):
    """It is a step function of the weights, and has no derivative."""

    axes: Axis  # terms x warps
    stranded: Float[Array, "terms"]  # rows so far from all others that nothing checks them
    centre: Float[Array, ""]  # y = centre + spread * standard y
    spread: Float[Array, ""]
    limit: Float[Array, ""]  # of standard y, and of a far row's place: beyond it, sums would lose the rest
    response: Response
    grids: tuple[Grid, ...]  # blank
    total: Float[Array, ""]  # of the counts

    def worth(self, total: Float[Array, ""]) -> "Layout":
        """For rows that are worth so many independent observations."""
        factor, family = self.total / total, self.response.family
        family = family and family._replace(nudge=factor * family.nudge, absurd=factor * family.absurd)
        return self._replace(total=total, response=self.response._replace(family=family))


class Block(NamedTuple):
    y: Float[Array, "rows"]
    count: Float[Array, "rows"]  # type: ignore[assignment]
    mass: Float[Array, "rows"]  # count / prob
    places: Places  # with a leading axis of warps
    cells: tuple = ()  # in each grid
    observed: Observed | None = None  # under a family. Then `y` is only about the link that each row suggests

    def under(self, warp: Int[Array, "terms"] | int) -> Places:
        node, share = self.places
        if len(node) == 1 or isinstance(warp, int):
            index = warp if isinstance(warp, int) else 0
            return Places(node[index], share[index])
        where, second = backend(share).xp.where, warp[:, None] > 0
        return Places(where(second, node[1], node[0]), where(second, share[1], share[0]))

    def every_warp(self, nodes: int) -> Places:
        """With the warps as further terms."""
        (node, share), rows = self.places, len(self.y)
        if len(node) == 1:
            return self.under(0)
        offsets = node.shape[1] * nodes * np.arange(len(node), dtype=node.dtype)[:, None, None]
        return Places((node + offsets).reshape(-1, rows), share.reshape(-1, rows))

    def beyond(self) -> Bool[Array, "terms rows"]:
        """Outside a term's nodes, as only a line's far rows are."""
        return abs(self.places.share[0] - 0.5) > 0.6


class Sample(NamedTuple):
    blocks: list[Block]  # all the rows, or none if the pilot is all
    pilot: Block  # stands for all the rows where a matrix of rows x functions is needed
    axes: Axis
    density: Float[Array, "terms warps nodes"]  # each node's share of the mass
    count: Float[Array, ""]  # type: ignore[assignment]
    response: Response
    grids: tuple[Grid, ...]  # with their masses
    total: Float[Array, ""]  # the count of all the rows, even while only a pilot is fitted


def lay_out(rows: Rows, terms: Terms, robust: bool, family: type[Family] | None) -> Layout:
    ops = backend(rows.y)
    rows = ops.constant(rows)
    x, y, count = rows.x, _linked(rows, terms, family), rows.count
    if ops.xp is np and len(slices(*x.shape)) > 1:
        columns = leafwise(
            lambda *parts: np.concatenate(parts), *in_threads(lambda v: describe(v[None], count), [*x.T, y])
        )
    else:
        columns = describe(ops.xp.concatenate([x.T, y[None]]), count)

    def axis(term: Term, column: Distribution) -> tuple[Axis, Array]:
        supported, stranded = column.without(term.few(column.count))
        return term.lay_out(supported if robust and term.pivots else column), stranded

    def grid(index: int, term: Gridded) -> Grid:
        sides, nodes = term.frame(index, of_x)
        blank = ops.xp.zeros(term.shape, y.dtype)
        return Grid(ops.xp.asarray(index, "int32"), ops.xp.asarray(sides, "int32"), nodes, blank, blank)

    of_x, of_y = (leafwise(itemgetter(part), columns) for part in (slice(-1), -1))
    axes, stranded = terms.each(axis, of_x)
    units = _units(of_y, y, count, robust)
    if family is not None:
        units = _link_units(rows, terms, family, units[0], robust)
    return Layout(axes, stranded, *units, tuple(starmap(grid, terms.gridded)), count.sum())


def _linked(rows: Rows, terms: Terms, family: type[Family] | None) -> Float[Array, "rows"]:
    """What the terms are to add up to."""
    y = rows.y if family is None else family.linked(rows.y, rows.trials)
    return y - terms.offset(rows.x) if terms.offsets.any() else y


def _link_units(
    rows: Rows, terms: Terms, family: type[Family], median: Array, robust: bool
) -> tuple[Array, Array, Array, Response]:
    """A link keeps its own units."""
    xp, count = backend(median).xp, rows.count.sum()
    trials = 1 + 0 * count if rows.trials is None else xp.exp(rows.count @ xp.log(rows.trials) / count)
    binary = xp.asarray(False) if rows.trials is None else (rows.count * abs(rows.trials - 1)).sum() == 0
    offset = rows.count @ terms.offset(rows.x) / count if terms.offsets.any() else 0
    link = family.centre(median + offset, rows.count @ rows.y / count, binary)
    link = xp.round(4 * link) / 4 if family.separates else link  # the prior's centre, which has no derivative
    first = family.first(link, trials, count, binary, robust)
    step = family.step + 0 * count
    limit = 0 * count + xp.finfo(count.dtype).eps ** -0.6
    return link - offset, 1 + 0 * count, limit, Response(xp.nan + count, first.least / 2, step, first)


def _units(of_y: Distribution, y: Array, count: Array, robust: bool) -> tuple[Array, Array, Array, Response]:
    """The median; the shortest span that holds half of the rows or, under heavy ties, more; and the rest."""
    xp, quantiles = backend(y).xp, of_y.quantiles
    marks, half = xp.concatenate([of_y.least, quantiles, of_y.greatest]), len(quantiles) // 2
    spans = marks[half:] - marks[:-half]
    shortest = xp.where(spans > 0, spans, xp.inf).min()
    centre, spread = quantiles[half], xp.where(shortest < xp.inf, shortest, 1)
    commonest = quantiles[(quantiles == quantiles[:, None]).sum(axis=1).argmax()]
    share = count @ (y == commonest) / of_y.count[0]
    tied = xp.where((share > TIED[0]) & (share < TIED[1]), (commonest - centre) / spread, xp.nan)
    # Rounding to a lattice is noise of about this size, though a flexible curve could hide it from most rows.
    # Two values are no lattice: one may be the outliers.
    step = of_y.step[0] / spread
    least = xp.maximum(robust * (of_y.distinct[0] > 2) * step / 3, xp.finfo(y.dtype).eps ** 0.6)
    info = xp.finfo(y.dtype)
    limit = 0 * spread + (info.eps**-0.6 if robust else info.max**0.5 / 1e6)
    return centre, spread, limit, Response(tied, least, step)


class Frame(NamedTuple):
    """What rows are placed in. y = centre + spread * standard y, which stays within the limit."""

    nodes: Float[Array, "terms warps nodes"]
    grids: tuple[Grid, ...]
    centre: Any
    spread: Any
    limit: Any
    family: Family | None

    @classmethod
    def of(cls, layout: Layout, nodes: Float[Array, "terms warps nodes"]) -> "Frame":
        return cls(nodes, layout.grids, layout.centre, layout.spread, layout.limit, layout.response.family)


def place(rows: Rows, frame: Frame, kinds: Terms) -> Block:
    """Rows of count 0 too, whose place and response make up the derivative in that count.

    Those are held closer in, so that nothing overflows before it is multiplied by 0.
    """
    ops, (nodes, grids, centre, spread, limit, family) = backend(rows.y), frame
    limit = ops.xp.where(
        rows.count > 0, limit, ops.xp.minimum(limit, float(np.finfo(rows.y.dtype).eps) ** -0.5)
    )
    y, observed = _linked(rows, kinds, family and type(family)), None
    y = ((y - centre) / spread).clip(-limit, limit)
    if family is not None:
        observed = Observed(rows.y, centre + kinds.offset(rows.x) + 0 * y, rows.trials)
    terms, warps, size = nodes.shape
    node, share = locate(
        nodes.swapaxes(0, 1).reshape(-1, size), ops.xp.tile(rows.x.T, (warps, 1)) if warps > 1 else rows.x.T
    )
    shape = warps, terms, len(y)
    node = node.reshape(shape) - (terms * size * np.arange(warps, dtype=node.dtype))[:, None, None]
    return Block(
        y,
        rows.count,
        rows.count / rows.prob,
        Places(node, share.reshape(shape).clip(-limit, limit)),
        tuple(grid.cells(rows.x).limited(limit) for grid in grids),
        observed,
    )


def place_all(rows: Rows, frame: Frame, terms: Terms) -> list[Block]:
    if backend(rows.y).xp is not np:
        return [place(rows, frame, terms)]
    return in_threads(
        lambda part: place(leafwise(itemgetter(part), rows), frame, terms), slices(*rows.x.shape)
    )


def gather(blocks: list[Block], pilot: Block, axes: Axis, layout: Layout) -> Sample:
    blanks = tuple(grid.mass for grid in layout.grids)
    masses, count, gridded = over_blocks(_masses, blocks or [pilot], blanks, nodes=axes.nodes.shape[-1])
    total = masses[0, 0].sum()
    grids = tuple(grid._replace(mass=own / total) for grid, own in zip(layout.grids, gridded, strict=True))
    return Sample(
        blocks, pilot, axes, masses.swapaxes(0, 1) / total, count, layout.response, grids, layout.total
    )


def _masses(block: Block, blanks: tuple[Array, ...], nodes: int) -> tuple[Array, Array, tuple[Array, ...]]:
    binned = (
        block.every_warp(nodes).within().bin(nodes, block.mass).reshape(len(block.places.node), -1, nodes)
    )
    return binned, block.count.sum(), bin_all(block.cells, blanks, block.mass)


def under(values: Array, warp: Int[Array, "terms"]) -> Array:
    """From arrays of terms x warps, each term's own warp."""
    return leafwise(lambda leaf: leaf[np.arange(len(warp)), warp], values)
