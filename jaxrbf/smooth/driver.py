"""Running the default method from Python: on which backend, and again with more functions where needed."""

from typing import Any

import numpy as np

from jaxrbf.data.inputs import Problem
from jaxrbf.data.options import RESOLUTIONS
from jaxrbf.data.problem import Settings, Solution
from jaxrbf.runtime.backends import Array, is_traced, leafwise
from jaxrbf.runtime.threads import one_blas_thread
from jaxrbf.smooth.curves import Curves, Tabulated
from jaxrbf.smooth.fit import solve
from jaxrbf.smooth.pilot import FEW_ROWS

_ROWS_PER_FUNCTION = 2


def padded_size(rows: int) -> int:
    """5 x 2^k, which keeps round numbers away from the steps."""
    return 5 << max(5, ((rows - 1) // 5).bit_length()) if rows <= FEW_ROWS else rows


def run(problem: Problem, bandwidth: Array | None, backend: str) -> Solution:
    """Unless `resolution` fixes them, or the data are traced, coarse curves get twice the functions."""
    settings = problem.settings(bandwidth_given=bandwidth is not None)
    while True:
        with one_blas_thread():
            solution: Any = _solve(problem, bandwidth, settings, backend)
            if problem.options.resolution or is_traced(solution):
                return solution
            sizes, coarse = np.array(settings.sizes), np.asarray(solution.curves.narrowest)
        grows = coarse & (sizes < RESOLUTIONS[-1])
        if (
            not grows.any()
            or not (grows := grows & (_ROWS_PER_FUNCTION * sizes < float(problem.rows.count.sum()))).any()
        ):
            return solution
        settings = settings._replace(sizes=tuple((sizes << grows).tolist()))


def on_host(curves: Curves) -> Tabulated:
    return leafwise(lambda table: np.asarray(table, np.float64), curves.table)


def _solve(problem: Problem, bandwidth: Array | None, settings: Settings, backend: str) -> Solution:
    """JAX compiles the whole of a small fit. Of a large one in NumPy's arrays it takes only the passes."""
    arguments = problem.rows, bandwidth, problem.controls
    in_numpy = all(isinstance(part, np.ndarray) for part in problem.rows) and not is_traced(arguments)
    if backend == "numpy" or (in_numpy and problem.size > FEW_ROWS):
        with np.errstate(over="ignore", under="ignore"):
            return solve(*leafwise(np.asarray, arguments), settings, on_device=backend == "jax")
    from jaxrbf.runtime.compiled import compiled

    return compiled(solve, problem.padded(padded_size(problem.size)).rows, *arguments[1:], settings=settings)
