"""The rows as the fit sees them: placed among each term's nodes, with y in standard units."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxrbf.data.problem import Rows
from jaxrbf.runtime.backends import Array, backend, leafwise
from jaxrbf.runtime.blocks import over_blocks, slices
from jaxrbf.runtime.threads import in_threads
from jaxrbf.smooth.distribution import Distribution, describe
from jaxrbf.smooth.tables import Places, locate
from jaxrbf.smooth.terms import Terms
from jaxrbf.smooth.terms.term import Axis, Term

_TIED = (0.3, 0.9)  # a value of y with a share in this range is a floor or a code, and no guide to the scale


class Layout(NamedTuple):
    """It is a step function of the weights, and has no derivative."""

    axes: Axis  # terms x warps
    stranded: Float[Array, "terms"]  # rows so far from all others that nothing checks them
    centre: Float[Array, ""]  # y = centre + spread * standard y
    spread: Float[Array, ""]
    tied: Float[Array, ""]  # the standard y that the scale ignores, or NaN


class Block(NamedTuple):
    y: Float[Array, "rows"]
    count: Float[Array, "rows"]  # type: ignore[assignment]
    mass: Float[Array, "rows"]  # count / prob
    places: Places  # with a leading axis of warps

    def under(self, warp: Int[Array, "terms"] | int) -> Places:
        node, share = self.places
        if len(node) == 1 or isinstance(warp, int):
            index = warp if isinstance(warp, int) else 0
            return Places(node[index], share[index])
        where, second = backend(share).xp.where, warp[:, None] > 0
        return Places(where(second, node[1], node[0]), where(second, share[1], share[0]))

    def beyond(self) -> Bool[Array, "terms rows"]:
        """Outside a term's nodes, as only a line's far rows are."""
        return abs(self.places.share[0] - 0.5) > 0.6


class Sample(NamedTuple):
    blocks: list[Block]  # all the rows, or none if the pilot is all
    pilot: Block  # stands for all the rows where a matrix of rows x functions is needed
    axes: Axis
    density: Float[Array, "terms warps nodes"]  # each node's share of the mass
    count: Float[Array, ""]  # type: ignore[assignment]
    tied: Float[Array, ""]


def lay_out(rows: Rows, terms: Terms, robust: bool) -> Layout:
    ops = backend(rows.y)
    x, y, count, _ = ops.constant(rows)
    if ops.xp is np and len(slices(len(y), 1)) > 1:
        columns = leafwise(
            lambda *parts: np.array(parts), *in_threads(lambda v: describe(v, count), [*x.T, y])
        )
    else:
        columns = ops.vmap(lambda values: describe(values, count), ops.xp.concatenate([x.T, y[None]]))

    def axis(term: Term, column: Distribution) -> tuple[Array, ...]:
        supported, stranded = column.supported(term.few(column.count))
        whole = ops.xp.stack([column.least, column.greatest])
        return stranded, *term.lay_out(column, supported if robust else whole)

    stranded, *axes = terms.each(axis, leafwise(lambda leaf: leaf[:-1], columns))
    return Layout(Axis(*axes), stranded, *_units(leafwise(lambda leaf: leaf[-1], columns), y, count))


def _units(of_y: Distribution, y: Array, count: Array) -> tuple[Array, Array, Array]:
    """The median; the shortest span that holds half of the rows or, under heavy ties, more; and a tie."""
    xp, quantiles = backend(y).xp, of_y.quantiles
    marks, half = xp.concatenate([of_y.least[None], quantiles, of_y.greatest[None]]), len(quantiles) // 2
    spans = marks[half:] - marks[:-half]
    shortest = xp.where(spans > 0, spans, xp.inf).min()
    centre, spread = quantiles[half], xp.where(shortest < xp.inf, shortest, 1)
    commonest = quantiles[(quantiles == quantiles[:, None]).sum(axis=1).argmax()]
    share = count @ (y == commonest) / of_y.count
    return (
        centre,
        spread,
        xp.where((share > _TIED[0]) & (share < _TIED[1]), (commonest - centre) / spread, xp.nan),
    )


def place(rows: Rows, nodes: Float[Array, "terms warps nodes"], centre: Array, spread: Array) -> Block:
    ops = backend(rows.y)
    limit = ops.xp.finfo(rows.y.dtype).max ** 0.5 / 1e6
    y = ops.xp.where(rows.count > 0, ((rows.y - centre) / spread).clip(-limit, limit), 0)
    places = ops.vmap(lambda under_warp: locate(under_warp, rows.x), nodes.swapaxes(0, 1))
    return Block(
        y, rows.count, rows.count / rows.prob, places._replace(share=places.share * (rows.count > 0))
    )


def place_all(rows: Rows, layout: Layout, nodes: Float[Array, "terms warps nodes"]) -> list[Block]:
    if backend(rows.y).xp is not np:
        return [place(rows, nodes, layout.centre, layout.spread)]
    return in_threads(
        lambda part: place(leafwise(lambda leaf: leaf[part], rows), nodes, layout.centre, layout.spread),
        slices(*rows.x.shape),
    )


def gather(blocks: list[Block], pilot: Block, axes: Axis, tied: Array) -> Sample:
    masses, count = over_blocks(_masses, blocks or [pilot], nodes=axes.nodes.shape[-1])
    return Sample(blocks, pilot, axes, masses.swapaxes(0, 1) / masses[0, 0].sum(), count, tied)


def _masses(block: Block, nodes: int) -> tuple[Array, Array]:
    binned = backend(block.y).vmap(lambda places: places.within().bin(nodes, block.mass), block.places)
    return binned, block.count.sum()


def under(values: Array, warp: Int[Array, "terms"]) -> Array:
    """From arrays of terms x warps, each term's own warp."""
    return leafwise(lambda leaf: leaf[np.arange(len(warp)), warp], values)
