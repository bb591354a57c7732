"""A column's distribution in linear time, since sorting is slow.

The cells of the histogram widen geometrically away from a centre and remember their least and
greatest value, so that neither a wild value nor a long tail costs any resolution.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxrbf.core.smooth.blocks import bin_sums, fold
from jaxrbf.runtime.mapping import each
from jaxrbf.runtime.operations import IN_BOUNDS

_BITS, _OCTAVES = 4, 32  # 2^4 cells for each halving of the distance to the centre
_SIDE = _OCTAVES << _BITS
_CELLS = 2 * _SIDE - 1
_CROWDED = 0.12  # a cell of unequal values with more of the rows than this is looked at again
_OFF_GRID = 0.9876543  # keeps whole numbers away from the cells' edges, where rounding would decide


class Survey(NamedTuple):
    """A distribution function, linear between its points: two for each cell."""

    values: Float[Array, "points"]
    below: Float[Array, "points"]  # the count of rows up to each value

    def quantiles(self, levels: Float[Array, "levels"]) -> Float[Array, "levels"]:
        """The middle of each one's cell: a step function of the weights, which so has no derivative."""
        cell = jnp.sum(self.below[1::2] < levels[:, None] * self.below[-1], axis=1)
        return self.values[2 * cell] / 2 + self.values[2 * cell + 1] / 2

    def distinct(self) -> Int[Array, ""]:
        """A lower bound on the number of distinct values."""
        return 1 + jnp.sum(jnp.diff(self.values) > 0)

    def commonest(self) -> tuple[Float[Array, ""], Float[Array, ""]]:
        """The value that most rows share, and their share."""
        tied = jnp.where(jnp.diff(self.values) == 0, jnp.diff(self.below), 0)
        return self.values[jnp.argmax(tied)], jnp.max(tied) / self.below[-1]


class _Histogram(NamedTuple):
    count: Float[Array, "columns cells"]  # type: ignore[assignment]
    least: Float[Array, "columns cells"]
    greatest: Float[Array, "columns cells"]


class _Search(NamedTuple):
    histogram: _Histogram
    centre: Float[Array, "columns"]
    reach: Float[Array, "columns"]
    effort: Float[Array, ""]


def _cells(values: Float[Array, "rows"], centre: Array, reach: Array) -> Int[Array, "rows"]:
    """A float's leading bits are a piecewise linear logarithm, and far cheaper than a true one."""
    offset = (values - centre) * (_OFF_GRID / reach)
    bits = lax.bitcast_convert_type(jnp.abs(offset).astype(jnp.float32), jnp.int32)
    ring = jnp.clip((bits >> (23 - _BITS)) - (127 << _BITS) + _SIDE, 0, _SIDE - 1)
    return _SIDE - 1 + jnp.where(offset < 0, -ring, ring)


def _columns(x: Array, y: Array) -> Array:
    return jnp.concatenate([x.T, y[None]])


def survey(
    x: Float[Array, "blocks rows terms"], y: Float[Array, "blocks rows"], count: Float[Array, "blocks rows"]
) -> Survey:
    """The surveys of x's columns and then y, stacked."""
    columns = x.shape[2] + 1
    blocks = lax.stop_gradient((x, y, count))
    far = jnp.full((columns, _CELLS), jnp.inf, x.dtype)
    empty = _Histogram(jnp.zeros_like(far), far, -far)

    def widen(span: tuple[Array, Array], block: tuple[Array, ...]) -> tuple[Array, Array]:
        values, used = _columns(*block[:2]), block[2] > 0
        least, greatest = jnp.where(used, values, jnp.inf), jnp.where(used, values, -jnp.inf)
        return jnp.minimum(span[0], least.min(axis=1)), jnp.maximum(span[1], greatest.max(axis=1))

    def look(search: _Search) -> _Search:
        def add(so_far: _Histogram, block: tuple[Array, ...]) -> _Histogram:
            def to_column(column: tuple[Any, ...]) -> _Histogram:
                before, values, centre, reach = column
                cells = jnp.where(block[2] > 0, _cells(values, centre, reach), _CELLS)  # beyond the last
                least = jnp.append(before.least, 0).at[cells].min(values, **IN_BOUNDS)
                greatest = jnp.append(before.greatest, 0).at[cells].max(values, **IN_BOUNDS)
                return _Histogram(
                    before.count + bin_sums(cells, block[2], _CELLS + 1)[:-1], least[:-1], greatest[:-1]
                )

            return each(to_column, (so_far, _columns(*block[:2]), search.centre, search.reach))

        found = fold(add, empty, blocks)
        unequal = jnp.where(found.greatest > found.least, found.count, 0)
        crowded = unequal.max(axis=1) > _CROWDED * found.count.sum(axis=1)
        cell = jnp.arange(columns), jnp.argmax(unequal, axis=1)
        # A crowd in the innermost cell calls for a closer look, which may take many rounds.
        zoom = crowded & (cell[1] == _SIDE - 1)
        centre = jnp.where(crowded & ~zoom, found.least[cell], search.centre)
        reach = jnp.where(zoom, 256 * (found.greatest - found.least)[cell], search.reach)
        effort = jnp.where(zoom.any(), 0.05, jnp.where(crowded.any(), 1, jnp.inf))
        return _Search(found, centre, reach, search.effort + effort.astype(x.dtype))

    least, greatest = fold(widen, (far[:, 0], -far[:, 0]), blocks)
    start = _Search(empty, least, jnp.where(greatest > least, greatest - least, 1), jnp.zeros((), x.dtype))
    found = lax.while_loop(lambda search: search.effort < 4, look, start).histogram

    upper = jnp.maximum(lax.cummax(found.greatest, axis=1), least[:, None])
    lower = jnp.minimum(found.least, upper)
    through = jnp.cumsum(found.count, axis=1)
    pairs = Survey(jnp.stack([lower, upper], axis=2), jnp.stack([through - found.count, through], axis=2))
    return jax.tree.map(lambda pair: pair.reshape(columns, -1), pairs)
