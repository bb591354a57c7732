"""Running the default method from Python: on which backend, and again with more functions where needed."""

import numpy as np

from jaxrbf.data.inputs import Problem
from jaxrbf.data.options import RESOLUTIONS, resolution_for
from jaxrbf.problem import Controls, Settings, Solution
from jaxrbf.robust.losses import Squared
from jaxrbf.runtime.backends import Array, in_float64, is_traced, is_tracing, leafwise
from jaxrbf.runtime.threads import one_blas_thread
from jaxrbf.smooth.fit import solve
from jaxrbf.smooth.held_out import held_out
from jaxrbf.smooth.predictor import FittedTerms, Predictor
from jaxrbf.smooth.rows import gather, lay_out, place
from jaxrbf.smooth.subsample import FEW_ROWS
from jaxrbf.smooth.terms import terms_of


def padded_size(rows: int) -> int:
    """5 x 2^k, which keeps round numbers away from the steps."""
    return 5 << max(5, ((rows - 1) // 5).bit_length()) if rows <= FEW_ROWS else rows


def for_folds(problem: Problem, bandwidth: Array) -> Settings:
    """Where few rows and their bandwidths are known, the smallest basis that serves. It is far quicker."""
    settings = problem.settings(bandwidth_given=True)
    if problem.options.resolution or is_traced((problem.rows, bandwidth)) or problem.size > FEW_ROWS:
        return settings
    terms, (rows, bandwidth) = terms_of(settings), leafwise(in_float64, (problem.rows, bandwidth))
    layout = lay_out(rows, terms, problem.options.family_class, Squared(Squared.efficient))
    density = gather([], place(rows, terms, layout), layout).density[:, 0]
    wanted = terms.each(  # half as dense again allows for a fold's density
        lambda term, span, shares: term.size_for(term.given(span), 1.5 * shares),
        bandwidth / layout.axes.width[:, 0],
        density,
    )
    return _with_curves_of(settings, resolution_for(min(wanted.max(), rows.count.sum() / 2)))


def _with_curves_of(settings: Settings, size: int) -> Settings:
    return settings._replace(
        sizes=tuple(
            size if term.has_bandwidth else old
            for term, old in zip(terms_of(settings), settings.sizes, strict=True)
        )
    )


def held_out_on_host(problem: Problem, solution: Solution[FittedTerms]) -> np.ndarray:
    rows, solution, controls = leafwise(in_float64, (problem.rows, solution, problem.controls))
    # Every curve gets the most functions that its nodes allow. Those that are not in use cost nothing.
    settings = problem.with_options(degree=solution.degree).settings(bandwidth_given=True)
    settings = _with_curves_of(settings, solution.curves.density.shape[1] // 4)
    with one_blas_thread(), np.errstate(over="ignore", under="ignore"):
        return held_out(rows, solution, controls, settings)


def run(problem: Problem, bandwidth: Array | None, backend: str) -> Solution[FittedTerms]:
    """Unless `resolution` fixes them, or the data are traced, coarse curves get twice the functions."""
    settings, controls = problem.settings(bandwidth_given=bandwidth is not None), problem.controls
    # Under a caller's `jit` even constants give a traced result.
    traced = is_traced((problem.rows, bandwidth, controls)) or (backend == "jax" and is_tracing())
    if not traced and not problem.options.resolution:
        controls = controls._replace(most_functions=controls.most_functions + RESOLUTIONS[-1])
    while True:
        with one_blas_thread():
            solution = _solve(problem, bandwidth, controls, settings, backend, traced)
            if traced or not (grows := np.asarray(solution.curves.grows)).any():
                return solution
        settings = settings._replace(sizes=tuple((settings.sizes << grows).tolist()))


def on_host(curves: FittedTerms) -> Predictor:
    return leafwise(in_float64, curves.predictor)


def _solve(
    problem: Problem,
    bandwidth: Array | None,
    controls: Controls,
    settings: Settings,
    backend: str,
    traced: bool,
) -> Solution[FittedTerms]:
    """JAX compiles the whole of a small fit. Of a large one in NumPy's arrays it takes only the passes."""
    in_numpy = not traced and all(isinstance(part, np.ndarray | None) for part in problem.rows)
    if backend == "numpy" or (in_numpy and problem.size > FEW_ROWS):
        # NumPy computes in float64. `tol` keeps the precision of the passes, which limits it.
        on_device = problem.rows.y.dtype if backend == "jax" else None
        rows, bandwidth, wide = leafwise(in_float64, (problem.rows, bandwidth, controls))
        wide = wide._replace(tol=controls.tol) if backend == "jax" else wide
        with np.errstate(over="ignore", under="ignore"):
            return solve(rows, bandwidth, wide, settings, on_device)
    from jaxrbf.runtime.compiled import compiled

    return compiled(
        solve, problem.padded(padded_size(problem.size)).rows, bandwidth, controls, settings=settings
    )
