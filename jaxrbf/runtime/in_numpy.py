"""The NumPy backend. `in_jax` has the same names."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.linalg import get_lapack_funcs

xp = np


def while_loop(condition: Callable[[Any], Any], body: Callable[[Any], Any], state: Any) -> Any:
    while condition(state):
        state = body(state)
    return state


def cond(condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    return if_true() if condition else if_false()


def vmap(function: Callable[..., Any], *stacks: Any) -> Any:
    """`function` along the leading axis of arrays, or of named tuples of them."""
    items = (map(type(s), *s) if isinstance(s, tuple) else s for s in stacks)
    results = list(map(function, *items))
    if not isinstance(results[0], tuple):
        return np.array(results)
    return getattr(results[0], "_make", tuple)(map(np.array, zip(*results, strict=True)))


def constant(value: Any) -> Any:
    """The value, with no derivative."""
    return value


def with_derivative(value: Any, again: Callable[..., Any], *inputs: Any) -> Any:
    """The value, with the derivative of `again(*inputs)`, which equals it and is traced only for that."""
    return value


def needed(functions: np.ndarray) -> Any:
    """An index that keeps at least the rows that are not 0 throughout."""
    return np.flatnonzero(functions.any(axis=1))


def sums(*columns: np.ndarray) -> tuple[Any, ...]:
    return tuple(map(np.add.reduce, columns))


def count_up_to(ordered: np.ndarray, x: np.ndarray) -> np.ndarray:
    """For each x, how many of the ordered values are no greater."""
    return ordered.searchsorted(x, side="right")


def take(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Along the last axis, with an index that is known to be in range."""
    return values.take(index, axis=-1, mode="clip")


def bin_sums(index: np.ndarray, columns: Sequence[np.ndarray], bins: int) -> np.ndarray:
    """Columns x bins. Each column has the shape of `index`, or of its last axis."""
    flat = index.ravel()
    whole = (
        part.ravel() if part.ndim == index.ndim else np.concatenate([part] * len(index)) for part in columns
    )
    return np.array([np.bincount(flat, values, bins) for values in whole], columns[0].dtype)


def running_sum(values: np.ndarray) -> np.ndarray:
    """Along the last axis. Accurate in float32 too."""
    return np.cumsum(values, axis=-1, dtype=np.float64).astype(values.dtype, copy=False)


def sort_with(keys: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if (weights == weights[0]).all():
        return np.sort(keys), weights
    order = np.argsort(keys)
    return keys[order], weights[order]


def largest(values: np.ndarray, count: int) -> np.ndarray:
    """The places of the largest values, none of them negative, in descending order."""
    values, places = values.copy(), np.zeros(count, int)
    for rank in range(count):
        places[rank] = values.argmax()
        values[places[rank]] = -1
    return places


def spectrum(values: np.ndarray) -> np.ndarray:
    """|sum_j values[j] exp(i pi k j / (n - 1))|^2 for k from 0 to n - 1."""
    return np.abs(np.fft.rfft(values, 2 * len(values) - 2)) ** 2


def cholesky(matrices: np.ndarray) -> np.ndarray:
    """The lower factors of positive definite matrices, with no derivative."""
    return _each(matrices, lambda factor: factor)


def inverse(matrices: np.ndarray) -> np.ndarray:
    """Of positive definite matrices."""
    invert = get_lapack_funcs("trtri", dtype=matrices.dtype)
    roots = _each(matrices, lambda factor: invert(factor, lower=True, overwrite_c=True)[0])
    return roots.mT @ roots


def _each(matrices: np.ndarray, finish: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """As in JAX, a matrix that is not positive definite gives NaN."""
    factor, results = get_lapack_funcs("potrf", dtype=matrices.dtype), []
    for matrix in matrices.reshape(-1, *matrices.shape[-2:]):
        lower, failure = factor(matrix, lower=True)
        results.append(np.full_like(matrix, np.nan) if failure else finish(lower))
    return np.array(results).reshape(matrices.shape)
