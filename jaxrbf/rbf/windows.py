"""One covariate's kernel windows.

There is one window at each distinct point, its knot. Neighbouring knots form a tile, whose polynomials share
the coordinate z = x - centre. The sums of a tile are then one matrix product, taken block by block over the
band of sorted rows that the tile reaches: see `sums`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxrbf.runtime.in_jax import take


class Tiles(NamedTuple):
    """For each knot, the tile that it is in."""

    centre: Float[Array, "knots"]
    end: Int[Array, "knots"]  # the first knot of the next tile
    first_row: Int[Array, "knots"]
    blocks: Int[Array, "knots"]


class Windows(NamedTuple):
    """Lengths are in units of `unit_of(bandwidth)`. Arrays run on past their end, by a tile or a block."""

    x: Float[Array, "padded_rows"]  # ascending
    order: Int[Array, "rows"]  # the row that each x is from
    knots: Float[Array, "knots"]  # ascending
    size: Int[Array, ""]  # knots in use
    knot_of: Int[Array, "points"]
    tiles: Tiles
    reach: Float[Array, ""]  # the squared bandwidth


def unit_of(bandwidth: Array) -> Array:
    """The next power of two: dividing by it is exact, so a row on a window's edge stays there."""
    return bandwidth / jnp.frexp(bandwidth)[0]


def kernel(distance: Array, reach: Array) -> Array:
    """Epanechnikov's, times `reach`, the squared bandwidth."""
    return jnp.maximum(reach - distance**2, 0)


def polynomial(coefficients: Sequence[Array] | Array, z: Array) -> Array:
    value = coefficients[-1]
    for power in reversed(range(len(coefficients) - 1)):
        value = value * z + coefficients[power]
    return value


def coordinate(x: Array, centre: Array, degree: int) -> Array:
    """z, cut off where no window of the tile reaches, so that a wild x cannot overflow."""
    limit = _half_span(x.dtype, degree) + 2
    return jnp.clip(x - centre, -limit, limit)


def place(
    x: Float[Array, "rows"], points: Float[Array, "points"] | None, bandwidth: Float[Array, ""], degree: int
) -> Windows:
    """Windows at the finite `points`, or at the rows themselves."""
    block, tile = block_shape(len(x))
    unit, largest = unit_of(bandwidth), jnp.finfo(x.dtype).max
    half_width = bandwidth / unit

    def ascending(values: Array) -> tuple[Array, Array]:
        values = jnp.where(jnp.isfinite(values), jnp.clip(values / unit, -largest, largest), jnp.inf)
        return lax.sort_key_val(values, jnp.arange(len(values), dtype=jnp.int32))

    x, order = ascending(x)
    points, point_order = (x, order) if points is None else ascending(points)
    is_new = jnp.append(True, points[1:] > points[:-1])
    index = jnp.cumsum(is_new, dtype=jnp.int32) - 1
    knots = jnp.full(len(points) + tile, jnp.inf, x.dtype).at[index].set(points)
    size = jnp.sum(jnp.isfinite(knots), dtype=jnp.int32)

    def cut(state: tuple[Array, Tiles]) -> tuple[Array, Tiles]:
        start, tiles = state
        near = lax.dynamic_slice_in_dim(knots, start, tile)
        members = jnp.sum(near - near[0] <= 2 * _half_span(x.dtype, degree), dtype=jnp.int32)
        low, high = near[0], near[members - 1]
        first = jnp.sum(low - x > half_width, dtype=jnp.int32)
        blocks = -((first - jnp.sum(x - high <= half_width, dtype=jnp.int32)) // block)
        this = Tiles(low + (high - low) / 2, start + members, first, blocks)
        return this.end, jax.tree.map(lambda all_, one: put(all_, jnp.full(tile, one), start), tiles, this)

    whole = jnp.zeros(len(knots), jnp.int32)
    tiles = Tiles(jnp.zeros_like(knots), whole, whole, whole)
    return Windows(
        x=jnp.pad(x, (0, _overrun(len(x))), mode="edge"),
        order=order,
        knots=jnp.where(jnp.isfinite(knots), knots, 0),
        size=size,
        knot_of=jnp.zeros_like(index).at[point_order].set(index),
        tiles=lax.while_loop(lambda state: state[0] < size, cut, (jnp.int32(0), tiles))[1],
        reach=half_width**2,
    )


def leading(windows: Windows, knots: int) -> Windows:
    """Without the unused knots beyond so many. Sums over all pairs can do without them, and tiles cannot."""
    return windows._replace(
        knots=windows.knots[:knots], tiles=Tiles(*(field[:knots] for field in windows.tiles))
    )


def in_order(windows: Windows, values: Float[Array, "rows"]) -> Float[Array, "padded_rows"]:
    """Values of the rows, lined up with `windows.x`."""
    return jnp.pad(take(values, windows.order), (0, _overrun(len(values))))


def at_knots(windows: Windows, coefficients: Float[Array, "powers knots"]) -> Float[Array, "knots"]:
    return polynomial(coefficients, windows.knots - windows.tiles.centre)


def block_shape(rows: int) -> tuple[int, int]:
    """Rows and knots of one product, which stays within a CPU's cache."""
    if rows <= 160:
        return rows, 32
    return (64, 64) if rows <= 1024 else (128, 128)


def _overrun(rows: int) -> int:
    block, _ = block_shape(rows)
    return 0 if block == rows else block


def _half_span(dtype: jnp.dtype, degree: int) -> float:
    """The largest |z| of a knot. Sums of z^(2 degree) then cost a quarter of the digits at most."""
    return float(jnp.finfo(dtype).eps) ** (-1 / (8 * max(degree, 1)))


def part(values: Array, start: Array, size: int) -> Array:
    return lax.dynamic_slice_in_dim(values, start, size, axis=-1, allow_negative_indices=False)


def put(values: Array, part: Array, start: Array) -> Array:
    return lax.dynamic_update_slice_in_dim(values, part, start, axis=-1, allow_negative_indices=False)
