"""Running the default method from Python: on which backend, and again with more functions where needed."""

from typing import Any

import numpy as np

from jaxrbf.data.inputs import Problem
from jaxrbf.data.options import RESOLUTIONS
from jaxrbf.data.problem import Controls, Settings, Solution
from jaxrbf.runtime.backends import Array, is_traced, is_tracing, leafwise
from jaxrbf.runtime.threads import one_blas_thread
from jaxrbf.smooth.curves import Curves, Tabulated
from jaxrbf.smooth.fit import solve
from jaxrbf.smooth.pilot import FEW_ROWS
from jaxrbf.smooth.terms import terms_of


def padded_size(rows: int) -> int:
    """5 x 2^k, which keeps round numbers away from the steps."""
    return 5 << max(5, ((rows - 1) // 5).bit_length()) if rows <= FEW_ROWS else rows


def for_folds(problem: Problem, bandwidth: Array) -> Settings:
    """Known bandwidths that are all wide use no more than the smallest basis, which is far quicker."""
    settings, (x, _, count, _) = problem.settings(bandwidth_given=True), problem.rows
    if problem.options.resolution or is_traced((x, count, bandwidth)):
        return settings
    used, count = np.asarray(count) > 0, np.asarray(count)
    for term, column, width in zip(terms_of(settings), np.asarray(x).T, np.asarray(bandwidth), strict=True):
        if not term.makes_do_with(RESOLUTIONS[0], column[used], count[used], width):
            return settings
    return settings._replace(
        sizes=tuple(min(t.size, RESOLUTIONS[0]) if t.grows else t.size for t in terms_of(settings))
    )


def run(problem: Problem, bandwidth: Array | None, backend: str) -> Solution:
    """Unless `resolution` fixes them, or the data are traced, coarse curves get twice the functions."""
    settings, controls = problem.settings(bandwidth_given=bandwidth is not None), problem.controls
    # Under a caller's `jit` even constants give a traced result.
    traced = is_traced((problem.rows, bandwidth, controls)) or (backend == "jax" and is_tracing())
    if not traced and not problem.options.resolution:
        controls = controls._replace(most_functions=controls.most_functions + RESOLUTIONS[-1])
    while True:
        with one_blas_thread():
            solution: Any = _solve(problem, bandwidth, controls, settings, backend, traced)
            if traced or not (grows := np.asarray(solution.curves.grows)).any():
                return solution
        settings = settings._replace(sizes=tuple((settings.sizes << grows).tolist()))


def on_host(curves: Curves) -> Tabulated:
    return leafwise(lambda table: np.asarray(table, np.float64), curves.table)


def _solve(
    problem: Problem,
    bandwidth: Array | None,
    controls: Controls,
    settings: Settings,
    backend: str,
    traced: bool,
) -> Solution:
    """JAX compiles the whole of a small fit. Of a large one in NumPy's arrays it takes only the passes."""
    in_numpy = not traced and all(isinstance(part, np.ndarray) for part in problem.rows)
    if backend == "numpy" or (in_numpy and problem.size > FEW_ROWS):
        # NumPy computes in float64. `tol` keeps the precision of the passes, which limits it.
        on_device = problem.rows.y.dtype if backend == "jax" else None
        rows, bandwidth, wide = leafwise(_in_float64, (problem.rows, bandwidth, controls))
        wide = wide._replace(tol=controls.tol) if backend == "jax" else wide
        with np.errstate(over="ignore", under="ignore"):
            return solve(rows, bandwidth, wide, settings, on_device)
    from jaxrbf.runtime.compiled import compiled

    return compiled(
        solve, problem.padded(padded_size(problem.size)).rows, bandwidth, controls, settings=settings
    )


def _in_float64(values: Array) -> np.ndarray:
    return np.asarray(values, np.float64 if values.dtype.kind == "f" else None)
