"""Weighted sums over all of one covariate's windows.

A CPU takes matrix products, tile by tile and block by block. An accelerator weighs all pairs of a row and a
knot in one kernel, and takes all the sums in another.
"""

from collections.abc import Callable
from itertools import accumulate
from operator import mul
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxrbf.rbf.windows import Tiles, Windows, block_shape, coordinate, kernel, part, polynomial, put
from jaxrbf.runtime.in_jax import in_one_pass
from jaxrbf.runtime.mapping import by_platform


class Weights(NamedTuple):
    """A row's weight in a window is w = kernel * robustness(response - the window's polynomial)."""

    windows: Windows
    response: Float[Array, "padded_rows"]
    coefficients: Float[Array, "powers knots"]
    robustness: Callable[[Array], Array]

    @property
    def degree(self) -> int:
        return len(self.coefficients) - 1

    def powers(self, z: Array) -> list[Array]:
        return [z**power for power in (*range(2 * self.degree + 1), *range(self.degree + 1))]

    def of_all_pairs(self) -> tuple[Float[Array, "knots padded_rows"], Float[Array, "knots padded_rows"]]:
        """z and w."""
        windows = self.windows
        z = coordinate(windows.x, windows.tiles.centre[:, None], self.degree)
        residual = self.response - polynomial(self.coefficients[..., None], z)
        return z, kernel(windows.x - windows.knots[:, None], windows.reach) * self.robustness(residual)


def window_sums(weights: Weights, mass: Float[Array, "padded_rows"]) -> Float[Array, "sums knots"]:
    """For each window, the sums of mass w z^0 .. z^(2 degree), then of mass w response z^0 .. z^degree."""
    windows, response, moments = weights.windows, weights.response, 2 * weights.degree + 1
    zeros = jnp.zeros((3 * weights.degree + 2, len(windows.knots)), response.dtype)

    def add_block(total: Array, block: _TileBlock) -> Array:
        factor = jnp.where(jnp.arange(len(zeros))[:, None] < moments, 1, block.part(response))
        return total + jnp.matmul(
            block.powers * block.part(mass) * factor, block.weights, precision="highest"
        )

    def add_tile(sums: Array, start: Array, end: Array, over_blocks: _OverBlocks) -> Array:
        total = over_blocks(add_block, jnp.zeros_like(sums[:, : block_shape(len(windows.order))[1]]))
        return put(sums, total, start)  # the next tile overwrites what runs past the end

    def at_once() -> Array:
        z, w = weights.of_all_pairs()
        parts = list(accumulate([z] * (moments - 1), mul, initial=w * mass))
        parts += [values * response for values in parts[: len(weights.coefficients)]]
        return jnp.stack(in_one_pass(parts, axis=1))

    sums = by_platform(lambda: _over_tiles(add_tile, zeros, weights), at_once)
    return jnp.where(jnp.arange(len(windows.knots)) < windows.size, sums, 0)


def row_sums(weights: Weights, summands: Float[Array, "powers knots"]) -> Float[Array, "padded_rows"]:
    """The transpose of `window_sums`: for each row, the sum of w times each window's summand polynomial."""
    windows = weights.windows
    tile = block_shape(len(windows.order))[1]

    def add_tile(sums: Array, start: Array, end: Array, over_blocks: _OverBlocks) -> Array:
        in_tile = jnp.where(jnp.arange(tile) < end - start, part(summands, start, tile), 0)

        def add_block(sums: Array, block: _TileBlock) -> Array:
            added = jnp.matmul(block.weights, in_tile.T, precision="highest")
            return put(sums, block.part(sums) + polynomial(added.T, block.z), block.row)

        return over_blocks(add_block, sums)

    def at_once() -> Array:
        z, w = weights.of_all_pairs()
        used = jnp.arange(len(windows.knots)) < windows.size
        return jnp.sum(w * polynomial(summands[..., None], z), axis=0, where=used[:, None])

    return by_platform(lambda: _over_tiles(add_tile, jnp.zeros_like(weights.response), weights), at_once)


class _TileBlock(NamedTuple):
    row: Int[Array, ""]  # the first
    z: Float[Array, "block"]
    powers: Float[Array, "sums block"]  # of z
    weights: Float[Array, "block tile"]

    def part(self, values: Float[Array, "padded_rows"]) -> Float[Array, "block"]:
        return part(values, self.row, len(self.weights))


class _Geometry(NamedTuple):
    """A block's, which is the same in all folds.

    It is made a step ahead of its use. XLA would otherwise make it again for each fold, and it does not
    vectorise a CPU kernel that has the slicing in it.
    """

    z: Float[Array, "block"]
    powers: Float[Array, "sums block"]
    kernel: Float[Array, "block tile"]


class _Summing(NamedTuple):
    start: Int[Array, ""]  # the tile's first knot
    first: _Geometry
    knots: Float[Array, "tile"]
    coefficients: Float[Array, "powers tile"]
    sums: Array


_OverBlocks = Callable[[Callable[[Array, _TileBlock], Array], Array], Array]


def _over_tiles(
    add_tile: Callable[[Array, Array, Array, _OverBlocks], Array], sums: Array, weights: Weights
) -> Array:
    """Fold `add_tile` over the tiles. It gets a tile's first knot and its end, and a fold over its blocks."""
    windows, response = weights.windows, weights.response
    rows, tile = block_shape(len(windows.order))

    def tile_at(start: Array) -> Tiles:
        this = Tiles(*(part(field, start, 1)[0] for field in windows.tiles))
        return this._replace(first_row=jnp.int32(0)) if len(response) == rows else this

    def geometry(this: Tiles, knots: Array, block: Array | int) -> _Geometry:
        x = part(windows.x, this.first_row + block * rows, rows)
        z = coordinate(x, this.centre, weights.degree)
        return _Geometry(z, jnp.stack(weights.powers(z)), kernel(x[:, None] - knots, windows.reach))

    def at(start: Array, sums: Array) -> _Summing:
        knots, coefficients = (part(values, start, tile) for values in (windows.knots, weights.coefficients))
        return _Summing(start, geometry(tile_at(start), knots, 0), knots, coefficients, sums)

    def visit(now: _Summing) -> _Summing:
        this = tile_at(now.start)

        def over_blocks(add_block: Callable[[Array, _TileBlock], Array], total: Array) -> Array:
            def add(block: Array, so_far: tuple[Array, _Geometry]) -> tuple[Array, _Geometry]:
                (total, here), row = so_far, this.first_row + block * rows
                residual = part(response, row, rows)[:, None] - polynomial(now.coefficients, here.z[:, None])
                total = add_block(
                    total, _TileBlock(row, here.z, here.powers, here.kernel * weights.robustness(residual))
                )
                return total, geometry(this, now.knots, block + 1)

            if len(response) == rows:
                return add(jnp.int32(0), (total, now.first))[0]
            return lax.fori_loop(jnp.int32(0), this.blocks, add, (total, now.first))[0]

        return at(this.end, add_tile(now.sums, now.start, this.end, over_blocks))

    return lax.while_loop(lambda now: now.start < windows.size, visit, at(jnp.int32(0), sums)).sums
