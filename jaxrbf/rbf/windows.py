"""One covariate's kernel windows, and weighted sums over all of them.

There is one window at each distinct point, its knot. Neighbouring knots form a tile, whose polynomials share
the coordinate z = x - centre. The sums of a tile are then one matrix product, taken block by block over the
band of sorted rows that the tile reaches, so no array of rows x rows is ever made.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxrbf.runtime.in_jax import take
from jaxrbf.runtime.mapping import on_cpu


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
    # Zeros, as an operand of a block's weights. XLA splits a CPU kernel with more arithmetic than memory
    # traffic over threads, and for one block that costs three times what it saves.
    ballast: Float[Array, "block tile"]


class _Summing(NamedTuple):
    """The tile is cut out a step ahead: XLA does not vectorise a CPU kernel that has the slicing in it."""

    start: Int[Array, ""]
    knots: Float[Array, "tile"]
    coefficients: Float[Array, "powers tile"]
    sums: Array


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
    block, tile = _block_shape(len(x))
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
        return this.end, jax.tree.map(lambda all_, one: _put(all_, jnp.full(tile, one), start), tiles, this)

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
        ballast=lax.optimization_barrier(jnp.zeros((block, tile), x.dtype)),
    )


def in_order(windows: Windows, values: Float[Array, "rows"]) -> Float[Array, "padded_rows"]:
    """Values of the rows, lined up with `windows.x`."""
    return jnp.pad(take(values, windows.order), (0, _overrun(len(values))))


def at_knots(windows: Windows, coefficients: Float[Array, "powers knots"]) -> Float[Array, "knots"]:
    return polynomial(coefficients, windows.knots - windows.tiles.centre)


def window_sums(
    windows: Windows,
    response: Float[Array, "padded_rows"],
    weight: Float[Array, "padded_rows"],
    coefficients: Float[Array, "powers knots"],
    robustness: Callable[[Array], Array],
) -> Float[Array, "sums knots"]:
    """For each window, the sums of w z^0 .. w z^(2 degree), then of w response z^0 .. w response z^degree.

    w = kernel * weight * robustness(response - the window's polynomial).
    """
    degree, tile = len(coefficients) - 1, windows.ballast.shape[1]

    def add_block(total: Array, block: _Block) -> Array:
        powers = [block.part(weight) * block.z**power for power in range(2 * degree + 1)]
        design = jnp.stack(powers + [block.part(response) * power for power in powers[: degree + 1]])
        return total + jnp.matmul(design, block.weights, precision="highest")

    def add_tile(sums: Array, start: Array, end: Array, over_blocks: _OverBlocks) -> Array:
        total = over_blocks(add_block, jnp.zeros_like(sums[:, :tile]))
        return _put(sums, total, start)  # the next tile overwrites what runs past the end

    sums = jnp.zeros((3 * degree + 2, len(windows.knots)), response.dtype)
    sums = _over_tiles(add_tile, sums, windows, response, coefficients, robustness)
    return jnp.where(jnp.arange(len(windows.knots)) < windows.size, sums, 0)


def row_sums(
    windows: Windows,
    response: Float[Array, "padded_rows"],
    summands: Float[Array, "powers knots"],
    coefficients: Float[Array, "powers knots"],
    robustness: Callable[[Array], Array],
) -> Float[Array, "padded_rows"]:
    """The transpose of `window_sums`: for each row, the sum of w times each window's summand polynomial."""
    tile = windows.ballast.shape[1]

    def add_tile(sums: Array, start: Array, end: Array, over_blocks: _OverBlocks) -> Array:
        own = jnp.where(jnp.arange(tile) < end - start, _part(summands, start, tile), 0)

        def add_block(sums: Array, block: _Block) -> Array:
            added = polynomial(jnp.matmul(block.weights, own.T, precision="highest").T, block.z)
            return _put(sums, block.part(sums) + added, block.row)

        return over_blocks(add_block, sums)

    return _over_tiles(add_tile, jnp.zeros_like(response), windows, response, coefficients, robustness)


class _Block(NamedTuple):
    row: Int[Array, ""]  # the first
    z: Float[Array, "block"]
    weights: Float[Array, "block tile"]  # kernel * robustness

    def part(self, values: Float[Array, "padded_rows"]) -> Float[Array, "block"]:
        return _part(values, self.row, len(self.z))


_OverBlocks = Callable[[Callable[[Array, _Block], Array], Array], Array]


def _over_tiles(
    add_tile: Callable[[Array, Array, Array, _OverBlocks], Array],
    sums: Array,
    windows: Windows,
    response: Float[Array, "padded_rows"],
    coefficients: Float[Array, "powers knots"],
    robustness: Callable[[Array], Array],
) -> Array:
    """Fold `add_tile` over the tiles. It gets a tile's first knot and its end, and a fold over its blocks."""
    rows, tile = windows.ballast.shape

    def at(start: Array, sums: Array) -> _Summing:
        return _Summing(start, _part(windows.knots, start, tile), _part(coefficients, start, tile), sums)

    def visit(now: _Summing) -> _Summing:
        this = Tiles(*(_part(field, now.start, 1)[0] for field in windows.tiles))

        def block(row: Array) -> _Block:
            x = _part(windows.x, row, rows)
            z = coordinate(x, this.centre, len(coefficients) - 1)
            residual = _part(response, row, rows)[:, None] - polynomial(now.coefficients, z[:, None])
            near = kernel(x[:, None] - now.knots, windows.reach)
            return _Block(row, z, near * robustness(residual + windows.ballast))

        def over_blocks(add_block: Callable[[Array, _Block], Array], total: Array) -> Array:
            if len(response) == rows:
                return add_block(total, block(jnp.int32(0)))
            return lax.fori_loop(
                jnp.int32(0),
                this.blocks,
                lambda i, so_far: add_block(so_far, block(this.first_row + i * rows)),
                total,
            )

        return at(this.end, add_tile(now.sums, now.start, this.end, over_blocks))

    return lax.while_loop(lambda now: now.start < windows.size, visit, at(jnp.int32(0), sums)).sums


def _block_shape(rows: int) -> tuple[int, int]:
    """Rows and knots of one product: within the cache on a CPU, and few and large on an accelerator."""
    if not on_cpu():
        return min(rows, 2048), min(rows, 2048)
    if rows <= 160:
        return rows, 32
    return (64, 64) if rows <= 1024 else (128, 128)


def _overrun(rows: int) -> int:
    block, _ = _block_shape(rows)
    return 0 if block == rows else block


def _half_span(dtype: jnp.dtype, degree: int) -> float:
    """The largest |z| of a knot. Sums of z^(2 degree) then cost a quarter of the digits at most."""
    return float(jnp.finfo(dtype).eps) ** (-1 / (8 * max(degree, 1)))


def _part(values: Array, start: Array, size: int) -> Array:
    return lax.dynamic_slice_in_dim(values, start, size, axis=-1, allow_negative_indices=False)


def _put(values: Array, part: Array, start: Array) -> Array:
    return lax.dynamic_update_slice_in_dim(values, part, start, axis=-1, allow_negative_indices=False)
