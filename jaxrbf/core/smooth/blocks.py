"""Passes over the rows, one block at a time, so that nothing of the data's size is made on the way."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxrbf.runtime.mapping import on_cpu
from jaxrbf.runtime.operations import IN_BOUNDS

_CPU_BLOCK = 32768  # fits the cache, and is long enough for XLA to share a step between cores
_ACCELERATOR_BLOCK = 2**20  # few and long kernels
_LANE_ROWS = 8192


def padded_size(rows: int) -> int:
    """Small sizes are 5 x 2^k, which keeps round numbers away from the steps. Large ones waste under 1/8."""
    if rows <= 5120:
        return 5 << max(5, ((rows - 1) // 5).bit_length())
    step = max(8192, 1 << (rows.bit_length() - 4))
    return -(-rows // step) * step


def in_blocks(values: Array, fill: float = 0) -> Array:
    """Cut the leading axis into blocks x rows."""
    limit = _CPU_BLOCK if on_cpu() else _ACCELERATOR_BLOCK
    blocks = -(-len(values) // limit)
    rows = -(-len(values) // blocks)
    padding = [(0, blocks * rows - len(values))] + [(0, 0)] * (values.ndim - 1)
    return jnp.pad(values, padding, constant_values=fill).reshape(blocks, rows, *values.shape[1:])


def fold(step: Callable[[Any, Any], Any], start: Any, blocks: Any) -> Any:
    """`step(total, block)` over every block of a pytree."""
    if len(jax.tree.leaves(blocks)[0]) == 1:
        return step(start, jax.tree.map(lambda leaf: leaf[0], blocks))
    return lax.scan(lambda total, block: (step(total, block), None), start, blocks)[0]


def total(sums: Callable[[Any], Any], blocks: Any, first: Int[Array, ""] | None = None) -> Any:
    """Add up `sums(block)`. Summing in two levels is what keeps long float32 sums accurate.

    With `first`, only so many blocks are read, and there is no reverse derivative.
    """
    count = len(jax.tree.leaves(blocks)[0])
    if count == 1:
        return sums(jax.tree.map(lambda leaf: leaf[0], blocks))

    @jax.jit  # traced once, though used twice
    def of_block(blocks: Any, index: Array) -> Any:
        return sums(jax.tree.map(lambda leaf: lax.dynamic_index_in_dim(leaf, index, keepdims=False), blocks))

    def add(index: Array, so_far: Any) -> Any:
        return jax.tree.map(jnp.add, so_far, of_block(blocks, index.astype(jnp.int32)))

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(of_block, blocks, jnp.int32(0)))
    return lax.fori_loop(0, count if first is None else first, add, zeros)


def map_rows(function: Callable[[Array], Array], x: Array) -> Array:
    """`function(x)`, for a function that treats each row on its own."""
    if len(x) <= _CPU_BLOCK:
        return function(x)
    mapped = lax.map(function, in_blocks(x))
    return mapped.reshape(-1, *mapped.shape[2:])[: len(x)]


def bin_sums(index: Int[Array, "rows"], values: Float[Array, "rows"], bins: int) -> Float[Array, "bins"]:
    """Sums by bin. An accelerator deals a long block to lanes with bins of their own, so few adds collide."""
    lanes = 1 if on_cpu() else -(-len(index) // _LANE_ROWS)
    if lanes > 1:
        index = index + bins * (jnp.arange(len(index), dtype=index.dtype) % lanes)
    sums = jnp.zeros(lanes * bins, values.dtype).at[index].add(values, **IN_BOUNDS)
    return sums.reshape(lanes, bins).sum(axis=0)
