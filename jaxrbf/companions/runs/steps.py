"""A step function that meets the run condition with the fewest extremes, close to a running median.

A falling piece is a rising piece of -y. The state of a row is the signed length of the run of
residuals that ends there, positive when y lies above the function; tables store it at index
`run_length + state`.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.ndimage import median_filter
from scipy.optimize import isotonic_regression

from jaxrbf.companions.runs.extremes import Extremes, Series, trailing_minimum


class _Table(NamedTuple):
    """For the rows that one piece can hold: the highest value from which the rest can be completed."""

    first_row: int
    ceiling: Float[np.ndarray, "span states"]  # by the state that the row ends in; -inf if there is none


def _running_median(y: Series, run_length: int) -> Series:
    medians = median_filter(y, 2 * run_length + 1, mode="nearest")
    for i in range(min(run_length, len(y))):
        medians[i] = np.median(y[: i + run_length + 1])
        medians[-1 - i] = np.median(y[-1 - i - run_length :] if i + run_length < len(y) else y)
    return medians


def _target(y: Series, run_length: int, extremes: Extremes, middles: list[int]) -> Series:
    """The running median, made monotone on each piece."""
    target = _running_median(y, run_length)
    for piece, (start, stop) in enumerate(pairwise([0, *middles, len(y)])):
        sign = extremes.direction(piece)
        rising = sign * y[start:stop]
        lower = np.maximum.accumulate(trailing_minimum(rising, run_length))
        upper = -np.maximum.accumulate(trailing_minimum(-rising[::-1], run_length))[::-1]
        # Pooling takes means, so the bounds must first cut down any outlier that a short window let through.
        bounded = np.clip(sign * target[start:stop], lower, upper)
        target[start:stop] = sign * isotonic_regression(bounded).x
    return target


def _tables(y: Series, run_length: int, extremes: Extremes) -> list[_Table]:
    """One table for each piece, filled from the last row back.

    A piece can only hold rows between the intervals of its two ends, which keeps the cost linear.
    """
    states = np.arange(-run_length, run_length + 1)
    beyond = len(states)  # the index of a run that has grown too long
    above = np.where(states < run_length, np.maximum(states, 0) + 1 + run_length, beyond)
    under = np.where(states > -run_length, np.minimum(states, 0) - 1 + run_length, beyond)
    starts = [0, *extremes.intervals[:, 0].tolist()]
    stops = [*(extremes.intervals[:, 1] + 1).tolist(), len(y)]

    tables: list[_Table] = []
    # The rows at which the next piece can begin, by the state before them. The end is always open.
    entry_row, entries = len(y), np.ones((1, len(states)), bool)
    for piece in reversed(range(len(starts))):
        start, stop = starts[piece], stops[piece]
        values = (extremes.direction(piece) * y[start:stop]).tolist()
        ceiling = np.full((stop - start, beyond + 1), -np.inf)
        highest = np.full((stop - start + 1, beyond), -np.inf)  # of a row, by the state before it
        for i in reversed(range(stop - start)):
            row, value = ceiling[i], values[i]
            row[:beyond] = highest[i + 1]
            if 0 <= start + i + 1 - entry_row < len(entries):
                row[:beyond][entries[start + i + 1 - entry_row]] = np.inf
            if row[run_length] >= value:
                np.maximum(row[under], value, out=highest[i])
            else:  # the state 0 allows the most, so no state allows this value or a higher one
                highest[i] = row[above]
        tables.append(_Table(start, ceiling[:, :beyond]))
        entry_row, entries = start, highest[:-1, ::-1] > -np.inf
    return tables[::-1]


def _nearest_allowed(
    table: _Table, row: int, state: int, value: float, floor: float, target: float
) -> tuple[float, int] | None:
    """The allowed value nearest the target and the state that it leads to, if this piece can hold the row."""
    if not 0 <= row - table.first_row < len(table.ceiling):
        return None
    ceiling = table.ceiling[row - table.first_row]
    run_length = len(ceiling) // 2
    choices = []
    for following, low, high in (
        (max(state, 0) + 1, floor, value),
        (0, max(floor, value), value),
        (min(state, 0) - 1, max(floor, value), np.inf),
    ):
        if abs(following) <= run_length:
            high = min(high, ceiling.item(run_length + following))
            if low <= high and high > -np.inf:
                level = min(max(target, low), high)
                choices.append((abs(level - target), level, 0 if level == value else following))
    return min(choices)[1:] if choices else None


def step_function(y: Series, run_length: int, extremes: Extremes) -> Series:
    """Walk forward, and turn at the first chance from the middle of each interval on."""
    middles = (extremes.intervals.sum(axis=1) // 2 + 1).tolist()
    target = _target(y, run_length, extremes, middles)
    tables = _tables(y, run_length, extremes)
    steps = np.empty(len(y))
    piece, sign, level, state = 0, extremes.first_direction, -np.inf, 0
    for row, (value, aim) in enumerate(zip(y.tolist(), target.tolist(), strict=True)):
        choice = _nearest_allowed(tables[piece], row, state, sign * value, level, sign * aim)
        if piece < len(middles) and (choice is None or row >= middles[piece]):
            turned = _nearest_allowed(tables[piece + 1], row, -state, -sign * value, -np.inf, -sign * aim)
            if turned is not None:
                choice, piece, sign = turned, piece + 1, -sign
        assert choice is not None, "the tables promised a way on"
        level, state = choice
        steps[row] = sign * level
    assert longest_run(y, steps) <= run_length
    assert count_extremes(steps) == len(middles)
    return steps


def longest_run(y: Series, fitted: Series) -> int:
    """The most consecutive residuals of one sign. A zero ends a run."""
    signs = (y > fitted).astype(int) - (y < fitted)
    starts = np.flatnonzero(np.diff(signs, prepend=2))
    return int(np.max(np.diff(starts, append=len(y)) * np.abs(signs[starts])))


def count_extremes(fitted: Series) -> int:
    """End points are not extremes, and a plateau counts once."""
    rises = (fitted[1:] > fitted[:-1])[fitted[1:] != fitted[:-1]]
    return int(np.count_nonzero(rises[1:] != rises[:-1]))
