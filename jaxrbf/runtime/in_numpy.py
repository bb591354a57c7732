"""The NumPy backend. `in_jax` has the same names."""

from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from scipy import special
from scipy.linalg import get_lapack_funcs
from scipy.sparse import csc_array, csr_array

from jaxrbf.runtime.threads import in_threads

xp = np
INDEX = np.intp
digamma = special.digamma

_BUCKETS = 4096
_PART_VALUES, _PART_ROWS, _KEPT_VALUES, _BATCH_SIZE = 2**19, 2048, 2**24, 8


def while_loop(condition: Callable[[Any], Any], body: Callable[[Any], Any], state: Any) -> Any:
    while condition(state):
        state = body(state)
    return state


queued_loop = while_loop  # for long steps and no derivative: under `vmap`, finished items take no more


def cond(condition: Any, costly: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """`otherwise` must be the cheap side: under `vmap` it always runs."""
    return costly() if condition else otherwise()


def constant(value: Any) -> Any:
    """The value, with no derivative."""
    return value


def with_derivative(value: Any, again: Callable[..., Any], *inputs: Any) -> Any:
    """The value, with the derivative of `again(*inputs)`, which equals it and is traced only for that."""
    return value


def repeat(step: Callable[[Any], Any], state: Any, times: int) -> Any:
    """A loop that has derivatives."""
    for _ in range(times):
        state = step(state)
    return state


class KeptParts:
    """A matrix with `width` values for each of many rows, made by `make(pick)` a part of the rows at a time.

    `pick` takes those rows from the last axis of an array. A function of a part gets its matrix, `pick`, and
    which of its rows are used, since the last part may be padded. Matrices that take little room are kept.
    """

    def __init__(self, make: Callable[[Callable], np.ndarray], rows: int, width: int) -> None:
        size = max(_PART_VALUES // width, _PART_ROWS)
        picks = [itemgetter((..., slice(start, start + size))) for start in range(0, rows, size)]
        kept = in_threads(make, picks) if rows * width <= _KEPT_VALUES else [None] * len(picks)
        self._make, self._parts = make, list(zip(picks, kept, strict=True))

    def total(self, function: Callable[..., tuple[np.ndarray, ...]]) -> tuple[np.ndarray, ...]:
        sums: tuple[np.ndarray, ...] = ()
        for start in range(0, len(self._parts), _BATCH_SIZE):
            for more in self._each(function, self._parts[start : start + _BATCH_SIZE]):
                sums = tuple(map(np.add, sums, more)) if sums else more
        return sums

    def joined(self, function: Callable[..., np.ndarray]) -> np.ndarray:
        """For a function that gives one value for each row."""
        return np.concatenate(self._each(function, self._parts))

    def _each(self, function: Callable[..., Any], parts: Sequence[tuple[Callable, Any]]) -> list[Any]:
        def of_part(part: tuple[Callable, Any]) -> Any:
            pick, kept = part
            return function(self._make(pick) if kept is None else kept, pick, True)

        return in_threads(of_part, parts)


in_parts = KeptParts


def for_every_row(value: float, like: np.ndarray) -> Any:
    """The same value for every row. Here it is one number, so that arithmetic on it costs no pass."""
    return like.dtype.type(value)


def with_line(values: np.ndarray, index: Any, line: Any) -> np.ndarray:
    """With this at an index of the first axis. `values` are given up."""
    values[index] = line
    return values


def sparse(down: np.ndarray, across: np.ndarray, values: np.ndarray, size: int) -> Any:
    """A square matrix for `@`, from its entries. Those in one place add up."""
    return csr_array((values, (down, across)), (size, size))


def group_sums(code: np.ndarray, matrix: np.ndarray, scale: np.ndarray, groups: int) -> np.ndarray:
    """Groups x columns: the scaled sums of a matrix of columns x rows."""
    return csc_array((scale, code, np.arange(len(code) + 1)), (groups, len(code))) @ matrix.T


def needed(functions: np.ndarray) -> np.ndarray:
    """An index that begins with the rows that are not 0 throughout, and may go on with the others."""
    return np.flatnonzero(functions.any(axis=1))


def on_leading(function: Callable[[int], Any], used: np.ndarray) -> Any:
    """`function(size)`, for some size beyond which none is used."""
    return function(len(used))


def sums(*columns: np.ndarray) -> tuple[Any, ...]:
    """Along the last axis, of arrays of one shape. Booleans are counted. Compiled, they share one kernel."""
    return tuple(np.add.reduce(column, axis=-1) for column in columns)


def any_of(values: np.ndarray, axis: int | None = None) -> Any:
    """`values.any(axis)`. Compiled, it is one kernel and not three."""
    return values.any(axis)


def count_up_to(ordered: np.ndarray, x: np.ndarray) -> np.ndarray:
    """For each x, how many values in the same row of `ordered` are no greater."""
    counts = np.empty(x.shape, np.intp)
    for row, edges in enumerate(ordered):
        searched = x.shape[1] < _BUCKETS // 2 or not 1 < len(edges) <= _BUCKETS
        counts[row] = edges.searchsorted(x[row], "right") if searched else _looked_up(edges, x[row])
    return counts


@np.errstate(all="ignore")
def _looked_up(ordered: np.ndarray, x: np.ndarray) -> np.ndarray:
    """A binary search mispredicts its branches. So guess from equal buckets, and search only where wrong."""
    width = (ordered[-1] - ordered[0]) / (_BUCKETS - 2)
    guesses = ordered.searchsorted(ordered[0] + width * (np.arange(_BUCKETS) - 0.5), "right")
    counts = take(guesses, ((x - (ordered[0] - width)) / width).astype(np.intp))
    edges = np.concatenate([[-np.inf], ordered, [np.inf]])
    wrong = np.flatnonzero((x < take(edges, counts)) | (x >= take(edges[1:], counts)))
    counts[wrong] = ordered.searchsorted(x[wrong], "right")
    return counts


def take(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Along the last axis, with an index that is known to be in range."""
    return values.take(index, axis=-1, mode="clip")


def bin_sums(index: np.ndarray, columns: Sequence[np.ndarray], bins: int) -> np.ndarray:
    """Columns x bins. Each column has the shape of `index`, or of its last axis."""
    flat, sums, spread = index.ravel(), np.empty((len(columns), bins)), np.empty(index.shape)
    for binned, values in zip(sums, columns, strict=True):
        if values.ndim < index.ndim:
            spread[:], values = values, spread
        binned[:] = np.bincount(flat, values.ravel(), bins)
    return sums


def running_sum(values: np.ndarray) -> np.ndarray:
    return np.cumsum(values, axis=-1)


def running_max(values: np.ndarray) -> np.ndarray:
    return np.maximum.accumulate(values, axis=-1)


def sort_counted(values: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row in order, and the running sums of the counts in that order."""
    if (count == count[0]).all():
        return np.sort(values), np.broadcast_to(
            count[0] * np.arange(1, len(count) + 1, dtype=count.dtype), values.shape
        )
    order = np.argsort(values)
    return np.take_along_axis(values, order, axis=1), running_sum(count[order])


def largest(values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Of values from 0 up: the places of each row's largest, in descending order, and the sum of the rest."""
    rows, places, found = np.arange(len(values)), np.empty((count, len(values)), int), []
    for place in places:  # in place, and undone afterwards: a copy costs more than the search
        place[:] = values.argmax(axis=1)
        found.append(values[rows, place])
        values[rows, place] = -1
    values[rows, places] = 0
    rest = values.sum(axis=1)
    values[rows, places] = found
    return places.T, rest


def spectrum(values: np.ndarray) -> np.ndarray:
    """|sum_j values[j] exp(i pi k j / (n - 1))|^2 for k from 0 to n - 1."""
    return np.abs(np.fft.rfft(values, 2 * values.shape[-1] - 2)) ** 2


def gram(matrix: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Of a matrix of columns x rows, for one vector of weights or a stack of them."""
    weighted = matrix * np.sqrt(weight)[..., None, :]  # the BLAS halves the work on a symmetric product
    return weighted @ weighted.mT


def cholesky(matrices: np.ndarray) -> np.ndarray:
    """The lower factors of a stack of positive definite matrices, with no derivative."""
    factor = get_lapack_funcs("potrf", dtype=matrices.dtype)
    return _stacked(matrices.shape, (factor(matrix, lower=True) for matrix in _flat(matrices)))


def solve(matrices: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """For a stack of positive definite matrices, and one vector each."""
    solver = get_lapack_funcs("posv", dtype=matrices.dtype)
    return _stacked(
        sides.shape, (solver(*pair, lower=True)[1:] for pair in zip(matrices, sides, strict=True))
    )


def inverse(matrix: np.ndarray) -> np.ndarray:
    """Of a positive definite matrix."""
    root = get_lapack_funcs("trtri", dtype=matrix.dtype)(cholesky(matrix), lower=True)[0]
    return root.T @ root


def _flat(matrices: np.ndarray) -> np.ndarray:
    return matrices.reshape(-1, *matrices.shape[-2:]).mT  # LAPACK's order, and the same matrices


def _stacked(shape: tuple[int, ...], results: Iterable[tuple[np.ndarray, int]]) -> np.ndarray:
    """As in JAX, a matrix that is not positive definite gives NaN."""
    return np.array([result * np.nan if failure else result for result, failure in results]).reshape(shape)
