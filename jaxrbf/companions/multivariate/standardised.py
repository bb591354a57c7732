"""Columns without their units and offsets, laid out for the core, and the check that they have full rank."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxrbf.companions.multivariate.moments import BLOCK, WILD, Data
from jaxrbf.runtime.memory import aligned_zeros

_COLLINEAR = 1e-13  # the least eigenvalue of a correlation matrix, as a share of the largest


class Standardised(NamedTuple):
    """`values` is (x - centre) / spread, padded with zeros. If asked for, a row of ones comes first."""

    values: Float[np.ndarray, "columns padded"]
    centre: Float[np.ndarray, "columns"]
    spread: Float[np.ndarray, "columns"]


def padded_size(rows: int) -> int:
    """One of a few sizes, since each new shape compiles again."""
    if rows <= BLOCK:
        return max(64, 1 << (rows - 1).bit_length())
    step = max(BLOCK, 1 << max(0, rows.bit_length() - 5))
    return -(-rows // step) * step


def pad(values: np.ndarray, size: int | None = None) -> np.ndarray:
    """Zeros after the last axis."""
    rows = values.shape[-1]
    padded = aligned_zeros((*values.shape[:-1], size or padded_size(rows)), values.dtype)
    padded[..., :rows] = values
    return padded


def as_data(x: Any, rows: int, y: Any = None) -> Data:
    """Padded NumPy arrays for the core, of which the first `rows` count."""
    count: Any = pad(np.ones(rows))
    return Data(x, count, y)


def _centre_and_spread(column: Float[np.ndarray, "rows"], centred: bool) -> tuple[float, float]:
    """A middle value, and the middle distance from it among the values that differ. Rough ones will do."""
    sample = np.sort(column[:: 1 + len(column) // BLOCK])
    centre = sample[len(sample) // 2] if centred else 0.0
    for values in (sample, column):
        if len(gaps := np.abs(values[values != centre] - centre)):
            return centre, min(np.sort(gaps)[(len(gaps) - 1) // 2], np.finfo(float).max)
    return centre, 1.0


@np.errstate(over="ignore")
def standardise(
    x: Float[np.ndarray, "rows columns"], centred: bool = True, ones: bool = False
) -> Standardised:
    rows, columns = x.shape
    centre, spread = np.array([_centre_and_spread(column, centred) for column in x.T]).T
    values = aligned_zeros((ones + columns, padded_size(rows)))
    values[: int(ones), :rows] = 1
    for start in range(0, rows, 4 * BLOCK):  # in blocks, so that the transposition stays in cache
        source = x[start : start + 4 * BLOCK].T
        block = values[int(ones) :, start : start + source.shape[1]]
        np.subtract(source, centre[:, None], out=block)
        block /= spread[:, None]
        np.clip(block, -WILD, WILD, out=block)
    return Standardised(values, centre, spread)


def unit_rows(design: Float[np.ndarray, "columns rows"]) -> Float[np.ndarray, "columns rows"]:
    """Rows of length 1 have the same rank, and a wild one among them no longer drowns the others."""
    return design / np.maximum(np.linalg.norm(design, axis=0), 1 / WILD)


def dependent_columns(moments: Float[np.ndarray, "columns columns"]) -> np.ndarray:
    """The indices of columns with a combination that vanishes, given their cross products."""
    lengths = np.sqrt(np.diag(moments))
    if not lengths.all():
        return np.flatnonzero(lengths == 0)[:1]
    values, vectors = np.linalg.eigh(moments / lengths / lengths[:, None])
    null = vectors[:, values < _COLLINEAR * values[-1]]
    return np.flatnonzero(np.linalg.norm(null, axis=1) > 1e-4)


def check_rank(
    values: Float[np.ndarray, "columns rows"], names: list[str], centred: bool, among: str = ""
) -> None:
    """Refuse standardised columns that are collinear, with each other or, if centred, with a constant."""
    for sample in (values[:, :: 1 + values.shape[1] // BLOCK], values):  # a sample of full rank settles it
        units = unit_rows(np.vstack([sample, np.ones((int(centred), sample.shape[1]))]))
        dependent = dependent_columns(units @ units.T)
        if not len(dependent):
            return
    involved = [names[j] for j in dependent if j < len(names)]
    if len(involved) == 1:
        raise ValueError(f"Column {involved[0]!r} is constant{among}: leave it out.")
    raise ValueError(
        f"Columns {quoted(involved)} are collinear{among}, so their matrix is singular: leave one out."
    )


def quoted(names: list[str]) -> str:
    return ", ".join(map(repr, names))
