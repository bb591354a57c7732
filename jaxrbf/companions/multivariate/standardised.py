"""Columns without their units and offsets, laid out for the core, and the check that they have full rank."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxrbf.companions.multivariate.moments import BLOCK, WILD, Data
from jaxrbf.data.collinearity import collinear_columns
from jaxrbf.data.spreads import centres_and_spreads
from jaxrbf.runtime.memory import aligned_zeros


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


@np.errstate(over="ignore")
def standardise(
    x: Float[np.ndarray, "rows columns"], centred: bool = True, ones: bool = False
) -> Standardised:
    rows, columns = x.shape
    centre, spread = centres_and_spreads(x, centred, BLOCK)
    values = aligned_zeros((ones + columns, padded_size(rows)))
    values[: int(ones), :rows] = 1
    for start in range(0, rows, 4 * BLOCK):  # in blocks, so that the transposition stays in cache
        source = x[start : start + 4 * BLOCK].T
        block = values[int(ones) :, start : start + source.shape[1]]
        np.subtract(source, centre[:, None], out=block)
        block /= spread[:, None]
        np.clip(block, -WILD, WILD, out=block)
    return Standardised(values, centre, spread)


def check_rank(
    x: Float[np.ndarray, "rows columns"], names: list[str], centred: bool, among: str = ""
) -> None:
    """Refuse columns that are collinear, with each other or, if centred, with a constant."""
    involved = [names[j] for j in collinear_columns(x, constant=centred)]
    if len(involved) == 1:
        raise ValueError(f"Column {involved[0]!r} is constant{among}: leave it out.")
    if involved:
        raise ValueError(
            f"Columns {quoted(involved)} are collinear{among}, so their matrix is singular: leave one out."
        )


def quoted(names: list[str]) -> str:
    return ", ".join(map(repr, names))
