"""The one place that picks a method. Each is imported when it is picked, and only "rbf" needs JAX."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from jaxrbf.data.inputs import Problem, as_array, prepare
from jaxrbf.data.options import Options
from jaxrbf.data.problem import Controls, Curves, Refits, Rows, Settings, Solution
from jaxrbf.runtime.backends import Array
from jaxrbf.smooth.driver import for_folds, on_host, padded_size, run
from jaxrbf.smooth.fit import solve

Solve = Callable[[Rows, Array, Controls, Settings], Solution]  # with None for automatic bandwidths


class Method(NamedTuple):
    solve: Solve  # pure, for use under `jit`
    run: Callable[[Problem, Array, str], Solution]  # from Python, on a backend
    on_host: Callable[[Any], Curves]  # a solution's curves, for NumPy's points
    refit: Callable[[Rows, Array, Array, Controls, Settings], Refits] | None  # with each fold's counts second
    for_folds: Callable[[Problem, Array], Settings]  # that serve bandwidths from these up
    padded_size: Callable[[int], int]  # rows are padded to a few sizes, since each one compiles anew
    backends: tuple[str, ...]
    automatic: str  # what bandwidth="auto" stands for
    # Beyond these many rows the work would take hours.
    leave_one_out_rows: int
    search_rows: float


@cache
def method(name: str) -> Method:
    if name == "rbf":
        from jaxrbf.rbf import driver, fit

        return Method(
            fit.solve,
            driver.run,
            driver.HostCurves,
            fit.refit,
            driver.for_folds,
            fit.padded_size,
            ("jax",),
            "loo",
            1000,
            5000,
        )
    return Method(solve, run, on_host, None, for_folds, padded_size, ("numpy", "jax"), "auto", 5000, math.inf)


def padded_problem(x: Any, y: Any, options: Options, sample_weight: Any, prob: Any, dtype: Any) -> Problem:
    """For the array functions. The precision is `dtype`, or else what JAX gives x and y."""
    import jax

    x, y, canonical = as_array(x), as_array(y), jax.dtypes.canonicalize_dtype
    dtype = canonical(dtype or jax.numpy.result_type(canonical(x.dtype), canonical(y.dtype), float))
    problem = prepare(x, y, options, sample_weight, prob, dtype)
    return problem.padded(method(options.method).padded_size(problem.size))
