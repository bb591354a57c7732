"""The JAX backend. `in_numpy` has the same names, and says what each does."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxrbf.runtime import implicit, unfinished
from jaxrbf.runtime.mapping import by_platform, each
from jaxrbf.runtime.rules import ruled
from jaxrbf.runtime.stacks import one_at_a_time

xp = jnp
INDEX = jnp.int32
digamma = lax.digamma
while_loop, queued_loop, constant = lax.while_loop, unfinished.queued_loop, lax.stop_gradient

_in_rule = ContextVar("in_rule", default=False)
_IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
# Before JAX 0.11.2 a GPU adds float32 into a bin by retrying until it meets no other thread there.
_LANE_ROWS = 8192 if jax.__version_info__ >= (0, 11, 2) else 1024
_GROUPS = 8  # of blocks, on an accelerator
_SHORT = 8192  # for fewer values, the form with the fewest kernels is best: each takes 10 ms to compile


def cond(condition: Array, costly: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    if isinstance(condition, bool | np.bool_):  # known while tracing, so only one side is compiled
        return costly() if condition else otherwise()
    if _in_rule.get():
        return jax.tree.map(partial(jnp.where, condition), costly(), otherwise())
    return unfinished.cond(condition, costly, otherwise)


def with_derivative(value: Any, again: Callable[..., Any], *inputs: Any) -> Any:
    """Both branches of a `cond` run in `again`. JAX cannot transpose a rule's branches under `vmap`."""

    def unbranched(*inputs: Any) -> Any:
        context = copy_context()
        context.run(_in_rule.set, True)
        return context.run(again, *inputs)

    return implicit.with_derivative(value, unbranched, *inputs)


def repeat(step: Callable[[Any], Any], state: Any, times: int) -> Any:
    return lax.fori_loop(0, times, lambda _, now: step(now), state)


class MappedParts:
    def __init__(self, make: Callable[[Callable], Array], rows: int, width: int) -> None:
        self._make, self._rows = make, rows
        self._kept = make(_whole) if rows <= _SHORT else None

    def total(self, function: Callable[..., tuple[Array, ...]]) -> tuple[Array, ...]:
        if self._kept is not None:
            return function(self._kept, _whole, True)
        return tuple(stack.sum(axis=0) for stack in self._each(function))

    def joined(self, function: Callable[..., Array]) -> Array:
        if self._kept is not None:
            return function(self._kept, _whole, True)
        return self._each(function).ravel()[: self._rows]

    def _each(self, function: Callable[..., Any]) -> Any:
        rows, blocks = self._rows, -(-self._rows // _SHORT)

        def of_block(block: Array) -> Any:
            pick = partial(take, index=jnp.minimum(block, rows - 1))
            return function(self._make(pick), pick, block < rows)

        index = jnp.arange(rows + -rows % blocks).reshape(blocks, -1)
        return each(jax.checkpoint(of_block), index, elsewhere=-(-blocks // _GROUPS))


in_parts = MappedParts


def _whole(values: Array) -> Array:
    return values


def for_every_row(value: float, like: Array) -> Array:
    return jnp.full_like(like, value)


def with_line(values: Array, index: Any, line: Any) -> Array:
    return values.at[index].set(line)


class _Sparse(NamedTuple):
    down: Array
    across: Array
    values: Array

    def __matmul__(self, matrix: Array) -> Array:
        return group_sums(self.down, matrix[self.across].T, self.values, len(matrix))


def sparse(down: Array, across: Array, values: Array, size: int) -> Any:
    return _Sparse(down, across, values)


def group_sums(code: Array, matrix: Array, scale: Array, groups: int) -> Array:
    return jnp.zeros((groups, len(matrix)), matrix.dtype).at[code].add((matrix * scale).T, **_IN_BOUNDS)


def needed(functions: Array) -> Array:
    used, index = any_of(functions, axis=1), jnp.arange(len(functions), dtype=jnp.int32)
    before = running_sum(used.astype(jnp.float32)).astype(jnp.int32)
    return index.at[jnp.where(used, before - 1, before[-1] + index - before)].set(index, **_IN_BOUNDS)


def on_leading(function: Callable[[int], Any], used: Array) -> Any:
    """Each of a few sizes is compiled. Under `vmap`, all items take the one that serves the largest."""
    sizes = [size for size in (64, 128, 256) if 3 * size <= 2 * len(used)] + [len(used)]
    branches = [jax.checkpoint(partial(function, size)) for size in sizes]
    least = sum(any_of(used[size:]).astype(jnp.int32) for size in sizes)
    return lax.switch(unfinished.largest_in_batch(least), branches)


def sums(*columns: Array) -> tuple[Array, ...]:
    dtype = jnp.result_type(*columns, jnp.float32)
    return _sums(*(column.astype(dtype) for column in columns))


@jax.custom_jvp
def _sums(*columns: Array) -> tuple[Array, ...]:
    if columns[0].shape[-1] <= _SHORT:
        axis = columns[0].ndim - 1
        return in_one_pass(columns, axis) if columns[1:] else (_reduced(columns[0], lax.add, 0, axis),)
    # Summing in a tree is what keeps float32 accurate.
    return tuple(
        by_platform(
            lambda: jnp.stack([c.sum(axis=-1) for c in columns]), lambda: jnp.stack(columns).sum(axis=-1)
        )
    )


def in_one_pass(arrays: Sequence[Array], axis: int) -> tuple[Array, ...]:
    """The sum of each along an axis, all in one kernel."""
    zeros = tuple(jnp.zeros((), values.dtype) for values in arrays)
    return lax.reduce(tuple(arrays), zeros, lambda a, b: tuple(map(jnp.add, a, b)), (axis,))


@_sums.defjvp
def _(columns: tuple, changes: tuple) -> tuple[Any, Any]:
    """JAX's rule fails where only some of the columns vary."""
    return tuple(column.sum(axis=-1) for column in columns), tuple(change.sum(axis=-1) for change in changes)


def _reduced(values: Array, join: Callable[[Array, Array], Array], start: Any, axis: int) -> Array:
    """In one kernel. XLA makes three of a reduction of one array, so this reduces two that are equal."""
    starts = (jnp.asarray(start, values.dtype),) * 2
    return jnp.maximum(*lax.reduce((values, values), starts, lambda a, b: tuple(map(join, a, b)), (axis,)))


def any_of(values: Array, axis: int | None = None) -> Array:
    found = lax.stop_gradient(values) != 0
    return _reduced(found.ravel() if axis is None else found, lax.bitwise_or, False, axis or 0)


def count_up_to(ordered: Array, x: Array) -> Array:
    if ordered.shape[1] * x.size > _SHORT**2 // 128:

        def search(method: str) -> Array:
            return jax.vmap(partial(jnp.searchsorted, side="right", method=method))(ordered, x)

        return by_platform(lambda: search("scan"), lambda: search("scan_unrolled")).astype(jnp.int32)
    below = (ordered[:, None] <= x[..., None]).astype(jnp.int32)
    return _reduced(below, lax.add, 0, x.ndim)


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

    def added(lanes: int, values: Array, *more: int) -> Array:
        cell = index + bins * (jnp.arange(rows, dtype=index.dtype) % lanes) if lanes > 1 else index
        totals = jnp.zeros((lanes * bins, *more), values.dtype).at[cell].add(values, **_IN_BOUNDS)
        return totals.reshape(lanes, bins, *more).sum(axis=0)

    def together(lanes: int) -> Array:
        stacked = jnp.stack([jnp.broadcast_to(column, index.shape) for column in columns], axis=-1)
        return added(lanes, stacked, len(columns)).T

    if rows <= _SHORT:
        return together(1)
    return by_platform(
        lambda: jnp.stack([added(1, column) for column in columns]),
        lambda: together(max(min(min(rows, 2**20) // _LANE_ROWS, index.size // bins), 1)),
    )


def running_max(values: Array) -> Array:
    size = values.shape[-1]
    if size > _SHORT // 16:
        return lax.cummax(values, values.ndim - 1)
    least = -np.inf if values.dtype.kind == "f" else np.iinfo(values.dtype).min
    before = jnp.where(jnp.tri(size, dtype=bool), values[..., None, :], least)
    return _reduced(before, lax.max, least, values.ndim)


def sort_counted(values: Array, count: Array) -> tuple[Array, Array]:
    values, count = lax.sort((values, jnp.broadcast_to(count, values.shape)), num_keys=1, is_stable=False)
    return values, running_sum(count)


def largest(values: Array, count: int) -> tuple[Array, Array]:
    """`lax.top_k` sorts on a CPU, which is far slower."""

    def remove(left: Array, _: None) -> tuple[Array, Array]:
        place = jnp.argmax(left, axis=1)
        return jnp.where(jnp.arange(left.shape[1]) == place[:, None], -1, left), place

    left, places = lax.scan(remove, values, length=count)
    return places.T, sums(jnp.maximum(left, 0))[0]


def spectrum(values: Array) -> Array:
    """By a matrix product, since `batching` could not run copies of an FFT side by side."""
    size = values.shape[-1]
    fourier = np.fft.rfft(np.eye(size), 2 * size - 2)
    parts = values @ np.hstack([fourier.real, fourier.imag]).astype(values.dtype)
    return parts[:, :size] ** 2 + parts[:, size:] ** 2


def gram(matrix: Array, weight: Array) -> Array:
    return (matrix * weight[..., None, :]) @ matrix.T


def _factor(matrix: Array) -> Array:
    return lax.linalg.cholesky(matrix, symmetrize_input=False)


def cholesky(matrices: Array) -> Array:
    flat = lax.stop_gradient(matrices).reshape(-1, *matrices.shape[-2:])
    return one_at_a_time(_factor, 1)(flat).reshape(matrices.shape)


def solve(matrices: Array, sides: Array) -> Array:
    return one_at_a_time(lambda matrix, side: cho_solve((_factor(matrix), True), side), 1)(matrices, sides)


def inverse(matrix: Array) -> Array:
    def invert(one: Array) -> Array:
        root = lax.linalg.triangular_solve(_factor(one), jnp.eye(len(one), dtype=one.dtype), lower=True)
        return root.T @ root

    return general_inverse(matrix, invert)


def general_inverse(matrix: Array, invert: Callable[[Array], Array] = jnp.linalg.inv) -> Array:
    def change(result: Array, _: list[Array], changes: list[Array]) -> Array:
        return -jnp.linalg.multi_dot([result, *changes, result], precision="highest")

    value = one_at_a_time(invert, 0)(lax.stop_gradient(matrix))
    return ruled(value, [matrix], change)
