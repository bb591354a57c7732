"""The one place that picks a method. Only "rbf" needs JAX, and is imported when it is picked."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from jaxrbf.data.inputs import Problem, as_array, prepare
from jaxrbf.data.options import Options
from jaxrbf.problem import Controls, Refits, Rows, Settings, Solution
from jaxrbf.runtime.backends import Array
from jaxrbf.smooth import fit, held_out
from jaxrbf.tuning import running, scores

Solve = Callable[[Rows, Array, Controls, Settings], Solution]  # with None for automatic bandwidths


class Method(NamedTuple):
    solve: Solve  # pure, for use under `jit`
    run: Callable[[Problem, Array, str], Solution]  # from Python, on a backend
    on_host: Callable[[Any], Any]  # a solution's curves, for NumPy's points
    refit: Callable[[Rows, Array, Array, Controls, Settings], Refits] | None  # with each fold's counts second
    held_out: Callable[[Rows, Solution, Controls, Settings], Array]  # by a Newton step; pure
    held_out_on_host: Callable[[Problem, Solution], Array]
    robust_square: Callable[[Array, Array, Any], Array]  # of errors, weights and perhaps the rows' scales
    for_folds: Callable[[Problem, Array], Settings]  # that serve bandwidths from these up
    padded_size: Callable[[int], int]  # rows are padded to a few sizes, since each one compiles anew
    backends: tuple[str, ...]
    automatic: bool  # it chooses its own bandwidths, without a search
    exact_cells: int  # rows x terms up to which a search refits without each row
    # Beyond these many rows the work would take hours.
    leave_one_out_rows: int
    search_rows: float


@cache
def method(name: str) -> Method:
    if name == "smooth":
        return Method(
            solve=fit.solve,
            run=running.run,
            on_host=running.on_host,
            refit=None,
            held_out=held_out.held_out,
            held_out_on_host=running.held_out_on_host,
            robust_square=scores.robust_square,
            for_folds=running.for_folds,
            padded_size=running.padded_size,
            backends=("numpy", "jax"),
            automatic=True,
            exact_cells=0,
            leave_one_out_rows=5000,
            search_rows=math.inf,
        )
    from jaxrbf.rbf import driver as rbf
    from jaxrbf.rbf.fit import refit, solve
    from jaxrbf.rbf.held_out import held_out as rbf_held_out
    from jaxrbf.rbf.score import robust_square

    return Method(
        solve=solve,
        run=rbf.run,
        on_host=rbf.HostCurves,
        refit=refit,
        held_out=rbf_held_out,
        held_out_on_host=rbf.held_out_on_host,
        robust_square=robust_square,
        for_folds=rbf.for_folds,
        padded_size=rbf.padded_size,
        backends=("jax",),
        automatic=False,
        exact_cells=600,
        leave_one_out_rows=1000,
        search_rows=5000,
    )


def padded_problem(x: Any, y: Any, options: Options, sample_weight: Any, prob: Any, dtype: Any) -> Problem:
    """For the array functions. The precision is `dtype`, or else what JAX gives x and y."""
    import jax

    x, y, canonical = as_array(x), as_array(y), jax.dtypes.canonicalize_dtype
    dtype = canonical(dtype or jax.numpy.result_type(canonical(x.dtype), canonical(y.dtype), float))
    problem = prepare(x, y, options, sample_weight, prob, dtype)
    return problem.padded(method(options.method).padded_size(problem.size))
