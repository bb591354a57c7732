"""How many functions each term begins with, and the limit on them all."""

import math
from itertools import starmap

import numpy as np

from jaxrbf.data.design import Design, Part
from jaxrbf.data.options import RESOLUTIONS
from jaxrbf.runtime.backends import Array, is_traced
from jaxrbf.smooth.terms.factor import FEW_LEVELS

MOST_COEFFICIENTS = 5000  # of the dense blocks, whose time grows with the cube of their number
_MANY_ROWS = (2560, 300_000, 3_000_000)  # beyond each, curves begin with more functions
_SIDES = (8, 12, 16, 16)  # and so does an interaction, along each number
_LEAST_SIDE = 4
_BY_LEVEL = 8 * (FEW_LEVELS + 2)  # coefficients, beyond which many levels' curves begin with fewer functions
_SPARE = 2  # a random factor's last levels have no rows, and stand for those that it has not seen


def levels_of(part: Part, x: Array) -> int:
    """Of traced codes, an upper bound."""
    if is_traced(x):
        return part.levels or (max(len(x), FEW_LEVELS) if part.traits.is_random else FEW_LEVELS)
    codes = np.nan_to_num(np.asarray(x)[:, part.columns[0]])
    most = part.levels or max(10 * len(x), 2**16)
    if not np.all((codes == np.round(codes)) & (codes >= 0) & (codes < most)):
        raise ValueError(f"A factor's column must hold whole numbers from 0 to {most - 1}.")
    return int(codes.max()) + 1


def sizes_of(
    design: Design, levels: dict[int, int], rows: int, resolution: int | None, bandwidth_given: bool
) -> tuple[int, ...]:
    """A given bandwidth may be narrow, and under `jit` its curve could not grow: so it begins larger."""
    step = int(np.searchsorted(_MANY_ROWS, rows))

    def size(term: int, part: Part) -> int:
        if part.traits.has_levels:
            return levels[term] + _SPARE * part.traits.is_random
        if part.traits.has_bandwidth:
            return resolution or RESOLUTIONS[max(step, bandwidth_given)]
        if not part.sides:
            return part.traits.functions_needed
        side = min(resolution // 4, 32) if resolution else _SIDES[step]
        return max(min(side, _BY_LEVEL // _coefficients(design, part, levels, 1)), _LEAST_SIDE)

    return tuple(starmap(size, enumerate(design.parts)))


def check_size(design: Design, levels: dict[int, int]) -> None:
    def fewest(term: int, part: Part) -> int:
        if part.sides:
            return _coefficients(design, part, levels, _LEAST_SIDE)
        if part.traits.has_levels:
            return levels[term] * (not part.traits.is_random and levels[term] <= FEW_LEVELS)
        return part.traits.functions_needed

    counts = list(starmap(fewest, enumerate(design.parts[: design.shown])))
    if sum(counts) > MOST_COEFFICIENTS:
        largest = design.parts[int(np.argmax(counts))]
        raise ValueError(
            f"The model needs {sum(counts):,} coefficients besides its random effects, and the limit is "
            f"{MOST_COEFFICIENTS:,}. The largest term is {largest.name!r}, with {max(counts):,}: "
            "merge levels, make a factor random, or leave terms out."
        )


def _coefficients(design: Design, interaction: Part, levels: dict[int, int], along_a_curve: int) -> int:
    kinds = {side: design.parts[side].traits for side in interaction.sides}
    return math.prod(
        levels.get(j, along_a_curve if kind.has_bandwidth else kind.functions_needed)
        for j, kind in kinds.items()
    )
