"""The JAX backend. `in_numpy` has the same names, and says what each does."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxrbf.runtime import implicit
from jaxrbf.runtime.mapping import on_cpu
from jaxrbf.runtime.stacks import one_at_a_time

xp = jnp
while_loop, cond, constant = lax.while_loop, lax.cond, lax.stop_gradient
with_derivative = implicit.with_derivative

_IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
_LANE_ROWS = 8192
_SHORT = 8192  # for fewer values, the form with the fewest kernels is best: each takes 10 ms to compile


def needed(functions: Array) -> slice:
    return slice(None)


@jax.custom_jvp
def sums(*columns: Array) -> tuple[Array, ...]:
    if len(columns[0]) > _SHORT:  # where summing in a tree is what keeps float32 accurate
        return tuple(column.sum() for column in columns)
    zeros = tuple(jnp.zeros((), column.dtype) for column in columns)
    return lax.reduce(columns, zeros, lambda a, b: tuple(map(jnp.add, a, b)), (0,))


@sums.defjvp
def _(columns: tuple, changes: tuple) -> tuple[Any, Any]:
    """JAX's own rule fails where only some of the columns vary."""
    return sums(*columns), tuple(change.sum() for change in changes)


def count_up_to(ordered: Array, x: Array) -> Array:
    if ordered.shape[1] * x.size > _SHORT**2 // 128:
        return jax.vmap(partial(jnp.searchsorted, side="right"))(ordered, x).astype(jnp.int32)
    below = (ordered[:, None] <= x[..., None]).astype(jnp.int32)
    return lax.reduce(
        (below, below), (jnp.int32(0),) * 2, lambda a, b: (a[0] + b[0], a[1] | b[1]), (x.ndim,)
    )[0]


def running_sum(values: Array) -> Array:
    size = values.shape[-1]
    if size > _SHORT // 8:
        return jnp.cumsum(values, axis=-1)
    return values @ np.tri(size, dtype=values.dtype).T


def take(values: Array, index: Array) -> Array:
    return values.at[..., index].get(**_IN_BOUNDS)


def bin_sums(index: Array, columns: Sequence[Array], bins: int) -> Array:
    """An accelerator deals many rows to lanes with bins of their own, so that few additions collide."""
    rows = index.shape[-1]
    lanes = 1 if on_cpu() else min(-(-rows // _LANE_ROWS), 128)
    if lanes > 1:
        index = index + bins * (jnp.arange(rows, dtype=index.dtype) % lanes)

    def added(values: Array, *more: int) -> Array:
        totals = jnp.zeros((lanes * bins, *more), values.dtype).at[index].add(values, **_IN_BOUNDS)
        return totals.reshape(lanes, bins, *more).sum(axis=0)

    if rows > _SHORT:
        return jnp.stack([added(column) for column in columns])
    return added(
        jnp.stack([jnp.broadcast_to(column, index.shape) for column in columns], axis=-1), len(columns)
    ).T


def running_max(values: Array) -> Array:
    return lax.cummax(values, values.ndim - 1)


def sort_counted(values: Array, count: Array) -> tuple[Array, Array]:
    values, count = lax.sort((values, jnp.broadcast_to(count, values.shape)), num_keys=1, is_stable=False)
    return values, running_sum(count)


def largest(values: Array, count: int) -> tuple[Array, Array]:
    """`lax.top_k` sorts on a CPU, which is far slower."""

    def remove(left: Array, _: None) -> tuple[Array, Array]:
        place = jnp.argmax(left, axis=1)
        return jnp.where(jnp.arange(left.shape[1]) == place[:, None], -1, left), place

    left, places = lax.scan(remove, values, length=count)
    return places.T, jnp.maximum(left, 0).sum(axis=1)


def spectrum(values: Array) -> Array:
    """By a matrix product, since `batching` could not run copies of an FFT side by side."""
    size = values.shape[-1]
    waves = np.fft.rfft(np.eye(size), 2 * size - 2)
    parts = values @ np.hstack([waves.real, waves.imag]).astype(values.dtype)
    return parts[:, :size] ** 2 + parts[:, size:] ** 2


def _factor(matrix: Array) -> Array:
    return lax.linalg.cholesky(matrix, symmetrize_input=False)


def cholesky(matrices: Array) -> Array:
    flat = lax.stop_gradient(matrices).reshape(-1, *matrices.shape[-2:])
    return one_at_a_time(_factor, 1)(flat).reshape(matrices.shape)


def solve(matrices: Array, sides: Array) -> Array:
    return one_at_a_time(lambda matrix, side: cho_solve((_factor(matrix), True), side), 1)(matrices, sides)


def inverse(matrix: Array) -> Array:
    def inverse_root(own: Array) -> Array:
        return lax.linalg.triangular_solve(_factor(own), jnp.eye(len(own), dtype=own.dtype), lower=True)

    root = one_at_a_time(inverse_root, 0)(lax.stop_gradient(matrix))
    return root.T @ root
