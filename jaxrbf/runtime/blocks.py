"""Passes over many rows, a block at a time, so that nothing of the data's size is made on the way."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from jaxrbf.runtime.backends import leafwise
from jaxrbf.runtime.threads import in_threads

_CACHE_VALUES = 2**17  # of a block's widest array, on a CPU
_DEVICE_VALUES = 2**24  # on an accelerator, which wants few and long kernels


def slices(rows: int, width: int, values: int = _CACHE_VALUES) -> list[slice]:
    """Blocks of nearly equal length, for rows that have `width` values each."""
    size = -(-rows // -(-rows * width // values)) if rows else 1
    return [slice(start, start + size) for start in range(0, max(rows, 1), size)]


def some_rows(rows: int, most: int) -> np.ndarray | slice:
    """An index of all rows, or of the same random `most`. Even steps would fall in with a periodic order."""
    return (
        slice(None) if rows <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
    )


def by_blocks(function: Callable[[np.ndarray], np.ndarray], x: np.ndarray, width: int = 0) -> np.ndarray:
    """`function(x)`, for a function that treats each row on its own, as if it had `width` values at least."""
    first, *rest = slices(len(x), max(x.shape[1], width))
    head = function(x[first])
    if not rest:
        return head
    values = np.empty((len(x), *head.shape[1:]), head.dtype)
    values[first] = head
    in_threads(lambda part: np.copyto(values[part], function(x[part])), rest)
    return values


def over_blocks(
    sums: Callable[..., Any], blocks: Sequence[Any], /, *arguments: Any, **static: Hashable
) -> Any:
    """Add up `sums(block, *arguments, **static)`. A block is a record of arrays whose last axis is rows.

    Blocks that `to_device` has moved are passed over by a compiled program, for a caller in NumPy.
    """
    if not isinstance(blocks, _OnDevice):
        return reduce(
            partial(leafwise, add), in_threads(lambda block: sums(block, *arguments, **static), blocks)
        )
    import jax

    from jaxrbf.runtime.compiled import compiled

    dtype = blocks[0][0].dtype
    arguments = jax.device_put(leafwise(lambda a: a.astype(dtype) if a.dtype.kind == "f" else a, arguments))

    def of_block(block: Any) -> Any:
        with jax.enable_x64(dtype == np.float64):  # the caller's setting does not reach other threads
            return jax.device_get(compiled(sums, block, *arguments, **static))

    first = of_block(blocks[0])  # by itself, so that only one thread compiles
    return reduce(partial(leafwise, add), in_threads(of_block, blocks[1:]), first)


class _OnDevice(list):
    pass


def to_device(blocks: list[Any], width: int, dtype: Any) -> list[Any]:
    """NumPy's blocks, which are given up, as JAX's: longer, of one shape, and padded with zeros."""
    import jax

    from jaxrbf.runtime.mapping import local_devices, on_cpu

    def join(*leaves: np.ndarray) -> Any:
        joined = np.concatenate(leaves, axis=-1, dtype=np.int32 if leaves[0].dtype.kind == "i" else dtype)
        return jax.device_put(
            np.pad(joined, [(0, 0)] * (joined.ndim - 1) + [(0, size * rows - joined.shape[-1])]),
            local_devices()[0],  # by name, since the caller's default does not reach other threads
        )

    rows, moved = len(blocks[0][0]), _OnDevice()
    size = slices(len(blocks), rows * width, _CACHE_VALUES if on_cpu() else _DEVICE_VALUES)[0].stop
    while blocks:
        moved.append(leafwise(join, *blocks[:size]))
        del blocks[:size]
    return moved
