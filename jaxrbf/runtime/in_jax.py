"""The JAX backend. `in_numpy` has the same names, and says what each does."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrbf.runtime import implicit
from jaxrbf.runtime.mapping import on_cpu
from jaxrbf.runtime.stacks import one_at_a_time

xp = jnp
while_loop, cond, constant = lax.while_loop, lax.cond, lax.stop_gradient
with_derivative = implicit.with_derivative

_IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
_LANE_ROWS = 8192
_SHORT = 8192  # for fewer values, the form with the fewest kernels is best: each takes 10 ms to compile


def vmap(function: Callable[..., Any], *stacks: Any) -> Any:
    return jax.vmap(function)(*stacks)


def needed(functions: Array) -> slice:
    return slice(None)


def sums(*columns: Array) -> tuple[Array, ...]:
    if len(columns[0]) > _SHORT:  # where summing in a tree is what keeps float32 accurate
        return tuple(column.sum() for column in columns)
    zeros = tuple(jnp.zeros((), column.dtype) for column in columns)
    return lax.reduce(columns, zeros, lambda a, b: tuple(map(jnp.add, a, b)), (0,))


def count_up_to(ordered: Array, x: Array) -> Array:
    if len(ordered) * x.size > _SHORT**2 // 64:
        return jnp.searchsorted(ordered, x, side="right").astype(jnp.int32)
    below = (ordered <= x[..., None]).astype(jnp.int32)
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
    values = jnp.stack([jnp.broadcast_to(column, index.shape) for column in columns], axis=-1)
    totals = jnp.zeros((lanes * bins, len(columns)), values.dtype).at[index].add(values, **_IN_BOUNDS)
    return totals.reshape(lanes, bins, -1).sum(axis=0).T


def sort_with(keys: Array, weights: Array) -> Any:
    return lax.sort((keys, weights), num_keys=1, is_stable=False)


def largest(values: Array, count: int) -> Array:
    """`lax.top_k` sorts on a CPU, which is far slower."""

    def remove(left: Array, _: None) -> tuple[Array, Array]:
        place = jnp.argmax(left)
        return left.at[place].set(-1), place

    return lax.scan(remove, values, length=count)[1]


def spectrum(values: Array) -> Array:
    """By a matrix product, since `batching` could not run copies of an FFT side by side."""
    waves = np.fft.rfft(np.eye(len(values)), 2 * len(values) - 2)
    parts = values @ np.hstack([waves.real, waves.imag]).astype(values.dtype)
    return jnp.sum(parts.reshape(2, -1) ** 2, axis=0)


def _factor(matrix: Array) -> Array:
    return lax.linalg.cholesky(matrix, symmetrize_input=False)


def cholesky(matrices: Array) -> Array:
    return one_at_a_time(_factor, matrices.ndim - 2)(lax.stop_gradient(matrices))


@jax.custom_jvp
def inverse(matrices: Array) -> Array:
    def root(matrix: Array) -> Array:
        return lax.linalg.triangular_solve(
            _factor(matrix), jnp.eye(len(matrix), dtype=matrix.dtype), lower=True
        )

    roots = one_at_a_time(root, matrices.ndim - 2)(lax.stop_gradient(matrices))
    return jnp.matmul(roots.mT, roots, precision="highest")


inverse.defjvps(
    lambda change, inverses, _: (
        -jnp.einsum("...ij,...jk,...kl->...il", inverses, change, inverses, precision="highest")
    )
)
