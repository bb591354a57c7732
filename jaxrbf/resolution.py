"""Finer curves where the data ask for them. The size of a basis is part of a compiled program."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxrbf.additive.arrays import solve
from jaxrbf.data.inputs import Problem
from jaxrbf.data.options import RESOLUTIONS
from jaxrbf.data.problem import Solution

_ROWS_PER_FUNCTION = 2


def solve_finely(problem: Problem, bandwidth: Any) -> tuple[Problem, Solution]:
    """Double the basis while some bandwidth is the least that it resolves."""
    solution: Any = solve(problem, bandwidth)
    while np.asarray(solution.curves.narrowest).any():
        finer = 2 * problem.resolution
        if finer not in RESOLUTIONS or problem.rows.count.sum() < _ROWS_PER_FUNCTION * finer:
            break
        problem = replace(problem, resolution=finer)
        solution = solve(problem, bandwidth)
    return problem, solution
