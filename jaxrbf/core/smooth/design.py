"""The rows as the sweeps see them: placed among each term's nodes, with y in standard units."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxrbf.core.smooth.axes import Axis, lay_out, widest_gaps
from jaxrbf.core.smooth.blend import basis
from jaxrbf.core.smooth.blocks import bin_sums, fold, in_blocks, total
from jaxrbf.core.smooth.curves import locate
from jaxrbf.core.smooth.survey import Survey, survey
from jaxrbf.data.problem import Rows, Settings
from jaxrbf.runtime.mapping import each
from jaxrbf.runtime.operations import take

NODES_PER_FUNCTION = 4
_FEW, _FEW_FOR_A_LINE = 5, 0.25  # the rows, and the share of them, that may be stranded
_TIED = (0.3, 0.9)  # a value of y with a share in this range is a floor or a code, and no guide to the scale


class Block(NamedTuple):
    """Some rows. Stacked along a leading axis, all of them."""

    place: Float[Array, "terms rows"]  # a node's number, plus the share of the way to the next
    y: Float[Array, "rows"]
    count: Float[Array, "rows"]  # type: ignore[assignment]
    prob: Float[Array, "rows"]
    noise: Float[Array, "rows"]

    @property
    def mass(self) -> Float[Array, "rows"]:
        return self.count / self.prob

    @property
    def information(self) -> Float[Array, "rows"]:
        return self.mass / self.noise**2

    def read(self, table: Float[Array, "terms nodes"]) -> Float[Array, "rows"]:
        """The sum of the tabulated curves at each row."""

        def add(so_far: Array, term: tuple[Array, Array]) -> Array:
            place, values = term
            node, share = _interval(place, len(values))
            start = take(values, node)
            return so_far + start + share * (take(values, node + 1) - start)

        return fold(add, jnp.zeros_like(self.y), (self.place, table))

    def bin(self, values: Float[Array, "rows"], nodes: int) -> Float[Array, "terms nodes"]:
        """The transpose of `read`: each row's value is shared between its two nodes."""

        def sums(place: Array) -> tuple[Array, Array]:
            node, share = _interval(place, nodes)
            return bin_sums(node, values, nodes), bin_sums(node, share * values, nodes)

        whole, ahead = each(sums, self.place)
        return whole - ahead + jnp.roll(ahead, 1, axis=1)


def _interval(place: Float[Array, "rows"], nodes: int) -> tuple[Array, Array]:
    node = jnp.minimum(place.astype(jnp.int32), nodes - 2)
    return node, place - node


class Design(NamedTuple):
    blocks: Block
    axes: Axis  # stacked over the terms
    centre: Float[Array, ""]  # y = centre + spread * blocks.y
    spread: Float[Array, ""]
    extent: Float[Array, ""]  # the range of blocks.y without its long gaps
    tied: Float[Array, ""]  # the value of blocks.y that the scale ignores, or NaN
    shares: Float[Array, "terms nodes"]  # each node's share of the rows
    density: Float[Array, "terms nodes"]  # and of the information
    information: Float[Array, ""]
    count: Float[Array, ""]  # type: ignore[assignment]

    @property
    def below(self) -> Float[Array, "terms nodes"]:
        """The share of the rows up to the middle of each node's own."""
        return jnp.cumsum(self.shares, axis=1) - self.shares / 2


def is_kind(settings: Settings, kind: str) -> np.ndarray:
    return np.array([term == kind for term in settings.kinds])


def _standard_units(y: Survey) -> tuple[Array, Array]:
    """The median, and the shortest span that holds half of the rows or, under heavy ties, more."""
    quantiles = y.quantiles(jnp.linspace(0.001, 0.999, 17, dtype=y.values.dtype))
    quantiles = jnp.concatenate([y.values[:1], quantiles, y.values[-1:]])
    spans = quantiles[9:] - quantiles[:-9]
    shortest = jnp.min(jnp.where(spans > 0, spans, jnp.inf))
    return quantiles[9], jnp.where(jnp.isfinite(shortest), shortest, 1)


def arrange(rows: Rows, settings: Settings) -> Design:
    nodes = NODES_PER_FUNCTION * settings.resolution
    x, y, count = in_blocks(rows.x), in_blocks(rows.y), in_blocks(rows.count)
    surveys = survey(x, y, count)
    columns = surveys, jax.vmap(widest_gaps)(surveys)
    of_y, y_gaps = jax.tree.map(lambda leaf: leaf[-1], columns)
    is_factor, rows_in_all = is_kind(settings, "factor"), of_y.below[-1]
    # A line would pivot on far rows, whatever the loss, so it leaves out even a good many.
    guarded = is_kind(settings, "linear") & (settings.loss != "squared")
    few = jnp.where(guarded, _FEW_FOR_A_LINE * rows_in_all, jnp.minimum(_FEW, 0.1 * rows_in_all))
    few *= ~is_factor & ~np.isin(np.arange(len(few)), settings.trusted)
    of_x, x_gaps = jax.tree.map(lambda leaf: leaf[:-1], columns)
    axes = jax.vmap(partial(lay_out, size=nodes))(of_x, x_gaps, few)
    axes = axes._replace(nodes=jnp.where(is_factor[:, None], jnp.arange(nodes), axes.nodes))
    if guarded.any():
        count *= ~jnp.any(guarded & ((x < axes.supported[:, 0]) | (x > axes.supported[:, 1])), axis=2)

    def place(block: Array) -> Array:
        index, share, _ = locate(axes.nodes, block)
        return (index % nodes + jnp.clip(share, 0, 1)).T

    centre, spread = _standard_units(of_y)
    limit = jnp.sqrt(jnp.finfo(y.dtype).max) / 1e6
    standard = jnp.clip((y - centre) / spread, -limit, limit)
    commonest, share = of_y.commonest()
    tied = jnp.where((share > _TIED[0]) & (share < _TIED[1]), (commonest - centre) / spread, jnp.nan)
    blocks = Block(lax.map(place, x), standard, count, in_blocks(rows.prob, 1), in_blocks(rows.noise, 1))
    counts, binned = total(lambda b: (b.bin(b.count, nodes), b.bin(b.information, nodes)), blocks)
    information = binned[0].sum()
    return Design(
        blocks=blocks,
        axes=axes,
        centre=centre,
        spread=spread,
        extent=y_gaps.rest / spread,
        tied=tied,
        shares=counts / counts[0].sum(),
        density=binned / information,
        information=information,
        count=counts[0].sum(),
    )


def coordinates(
    design: Design, warp: Float[Array, "terms"], settings: Settings
) -> Float[Array, "terms nodes"]:
    """Where the nodes lie in 0..1. A linear term's stranded rows lie outside."""
    axes = design.axes
    warped = axes.even + warp[:, None] * (axes.rank - axes.even)
    if not (is_linear := is_kind(settings, "linear")).any():
        return warped
    start, end = (axes.nodes[:, [0, -1]] if settings.loss == "squared" else axes.supported).T[..., None]
    return jnp.where(
        is_linear[:, None], (axes.nodes - start) / jnp.where(end > start, end - start, 1), warped
    )


def is_stranded(coordinate: np.ndarray) -> np.ndarray:
    """Whether a linear term left out the rows at these coordinates."""
    return np.abs(coordinate - 0.5) > 0.501


def bases(
    design: Design, warp: Float[Array, "terms"], settings: Settings
) -> Float[Array, "terms nodes size"]:
    """Each term's basis at its nodes."""
    z = coordinates(design, warp, settings)
    functions = basis(z, design.axes.excess, settings.resolution)
    if (is_linear := is_kind(settings, "linear")).any():
        column = np.arange(settings.resolution)
        line = (column == 1) + (column == 2) * (z[..., None] - 0.5)
        functions = jnp.where(is_linear[:, None, None], line, functions)
    if (is_factor := is_kind(settings, "factor")).any():
        levels = jnp.eye(z.shape[1], settings.resolution, dtype=z.dtype)
        functions = jnp.where(is_factor[:, None, None], levels, functions)
    return functions
