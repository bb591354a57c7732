"""`backfit`: one fit from arrays, pure, and so usable under `jit`, `vmap` and `grad`."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxrbf.data.inputs import Problem, centred, prepare
from jaxrbf.data.options import Options, is_auto, is_traced
from jaxrbf.data.problem import Curves, Rows, Settings, Solution
from jaxrbf.runtime.programs import kept_jit
from jaxrbf.runtime.stacks import one_blas_thread
from jaxrbf.tuning.choice import choose_bandwidth
from jaxrbf.tuning.methods import METHODS


class Fit(NamedTuple):
    """A fitted model, as a pytree."""

    intercept: Float[Array, ""]
    components: Float[Array, "rows terms"]
    fitted: Float[Array, "rows"]
    scale: Float[Array, ""]
    bandwidth: Float[Array, "terms"]
    degree: Int[Array, "terms"]
    warp: Float[Array, "terms"]
    edf: Float[Array, "terms"]
    n_iter: Int[Array, ""]
    converged: Bool[Array, ""]
    curves: Curves
    origin: Float[Array, "2 terms"]

    def predict_components(self, x: Any) -> Float[Array, "points terms"]:
        return evaluate(self.curves, centred(x, self.origin, self.scale.dtype))

    def predict(self, x: Any) -> Float[Array, "points"]:
        return self.intercept + self.predict_components(x).sum(axis=1)


@jax.jit
def evaluate(curves: Curves, x: Float[Array, "points terms"]) -> Float[Array, "points terms"]:
    return curves.components(x)


@partial(kept_jit, static_argnames="settings")
def _solve(rows: Rows, bandwidth: Array | None, scale: Array | None, settings: Settings) -> Solution:
    with jax.default_matmul_precision("highest"):
        return METHODS[settings.method].solve(rows, bandwidth, scale, settings)


def solve(problem: Problem, bandwidth: Any) -> Solution:
    """The core's solution, in the problem's centred coordinates."""
    if is_auto(bandwidth):
        bandwidth = METHODS[problem.options.method].automatic
    if isinstance(bandwidth, str) and not is_auto(bandwidth):
        bandwidth = choose_bandwidth(problem, bandwidth, progress=True)
    given = None if is_auto(bandwidth) else problem.bandwidth(bandwidth)
    with one_blas_thread():
        solution = _solve(problem.rows, given, problem.scale, problem.settings(given is not None))
        return solution if is_traced(solution) else jax.block_until_ready(solution)


@jax.jit
def _at_rows(
    solution: Solution, x: Array, y_origin: float, missing: Array | None
) -> tuple[Array, Array, Array]:
    components = solution.curves.components(x)
    if missing is not None:
        components = jnp.where(missing, jnp.nan, components)
    intercept = solution.intercept + y_origin
    return intercept, components, intercept + components.sum(axis=1)


def _first(values: Array, size: int) -> Array:
    """Drop the padding. Slicing on the device would compile once for every size."""
    if len(values) == size:
        return values
    return values[:size] if is_traced(values) else jax.device_put(np.asarray(values)[:size])


def backfit(
    x: Any, y: Any, bandwidth: Any = "auto", *, sample_weight: Any = None, prob: Any = None, **options: Any
) -> Fit:
    """Fit y = intercept + one curve per column of x. The keywords are those of `AdditiveRegressor`.

    The fit is differentiable in `bandwidth`, `y` and `sample_weight`. Nothing is raised for a fit
    that fails, since that cannot be done under `jit`: read `converged`. A search for the bandwidths
    ("loo", "gradient", or "auto" with method="rbf") is driven from Python, and so needs concrete data.
    """
    dtype = options.pop("dtype", None)
    problem = prepare(x, y, Options(**options), sample_weight, prob, dtype)
    solution = solve(problem, bandwidth)
    intercept, components, fitted = _at_rows(solution, problem.rows.x, problem.y_origin, problem.missing)
    return Fit(
        **solution._replace(intercept=intercept)._asdict(),
        components=_first(components, problem.size),
        fitted=_first(fitted, problem.size),
        origin=jax.device_put(problem.x_origin),
    )
