"""The fewest extremes that the run condition allows, and where each can lie (Davies 1995).

The run condition: no `run_length + 1` consecutive residuals are all positive or all negative.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.ndimage import minimum_filter1d

Series = Float[np.ndarray, "rows"]


class Extremes(NamedTuple):
    first_direction: int  # of the first monotone piece: 1 rises, -1 falls
    intervals: Int[np.ndarray, "extremes 2"]  # the earliest and the latest index of each extreme

    def direction(self, piece: int) -> int:
        return self.first_direction * (-1) ** piece


def default_run_length(rows: int) -> int:
    """The median of the longest run in this many tosses of a fair coin."""
    return max(1, int(np.ceil(np.log2(rows / np.log(2)) - 1)))


def trailing_minimum(y: Series, run_length: int) -> Series:
    """The least of each value and the `run_length` before it; -inf where there are not that many."""
    return minimum_filter1d(y, run_length + 1, mode="constant", cval=-np.inf, origin=run_length // 2)


def _latest_turns(y: Series, run_length: int, direction: int) -> list[int]:
    """Stretch each monotone piece until its lower bound lies above a whole run of the data."""
    signed = {
        sign: ((sign * y).tolist(), trailing_minimum(sign * y, run_length).tolist()) for sign in (1, -1)
    }
    turns: list[int] = []
    start = 0
    while True:
        values, minima = signed[direction]
        bound, below = -np.inf, 0
        for i in range(start + run_length, len(y)):
            bound = max(bound, minima[i])
            below = below + 1 if values[i] < bound else 0
            if below > run_length:
                break
        else:
            return turns
        turns.append(i - 1)
        start, direction = i - run_length, -direction


def find_extremes(y: Series, run_length: int) -> Extremes:
    sweeps = {direction: _latest_turns(y, run_length, direction) for direction in (1, -1)}
    first = min(sweeps, key=lambda way: (len(sweeps[way]), [-turn for turn in sweeps[way][:1]]))
    latest = sweeps[first]
    last = first * (-1) ** len(latest)
    earliest = [len(y) - 1 - turn for turn in reversed(_latest_turns(y[::-1], run_length, -last))]
    return Extremes(first, np.array(list(zip(earliest, latest, strict=True)), int).reshape(-1, 2))
