"""`backfit`: one fit from arrays, pure, and so usable under `jit`, `vmap` and `grad`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxrbf.data.design import Design
from jaxrbf.data.inputs import centred
from jaxrbf.data.options import Options
from jaxrbf.problem import Curves, Solution
from jaxrbf.runtime.backends import is_traced
from jaxrbf.runtime.compiled import compiled
from jaxrbf.runtime.settings import library_settings
from jaxrbf.smooth.predictor import FittedTerms
from jaxrbf.tuning.methods import padded_problem
from jaxrbf.tuning.solving import solve_problem

jax.tree_util.register_static(Design)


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
    design: Design

    @library_settings()
    def predict_components(self, x: Any) -> Float[Array, "points terms"]:
        return compiled(type(self.curves).components, self.curves, self._centred(x))[:, : self.design.shown]

    def predict_link(self, x: Any) -> Float[Array, "points"]:
        return self.intercept + self.predict_components(x).sum(axis=1)

    @library_settings()
    def predict(self, x: Any) -> Float[Array, "points"]:
        return self.curves.family.mean(self.predict_link(x))

    @property
    def dispersion(self) -> Float[Array, ""]:
        return self.curves.family.reported_dispersion(self.scale)

    @property
    def flip_chance(self) -> Float[Array, ""]:
        return 0 * self.scale + self.curves.family.flips

    @library_settings()
    def noise_scale(self, x: Any) -> Float[Array, "points"]:
        """The standard deviation of a good row at each point."""
        return compiled(_deviation, self.curves, self._centred(x), self.intercept, self.scale)

    def _centred(self, x: Any) -> Any:
        return centred(x, self.design, self.origin, self.scale.dtype)


def _deviation(curves: Curves, x: Array, intercept: Array, scale: Array) -> Array:
    return curves.family.deviation(intercept + curves.components(x).sum(axis=1), curves.noise(x, scale))


def _at_rows(
    solution: Solution, x: Array, y_origin: float, missing: Array | None, shown: int
) -> tuple[Array, Array, Array]:
    components = solution.curves.components(x)
    if missing is not None:
        components = jnp.where(missing, jnp.nan, components)
    intercept = solution.intercept + y_origin
    return intercept, components[:, :shown], solution.curves.family.mean(intercept + components.sum(axis=1))


def _first(values: Array, size: int) -> Array:
    """Drop the padding. Slicing on the device would compile once for every size."""
    if len(values) == size:
        return values
    return values[:size] if is_traced(values) else jax.device_put(np.asarray(values)[:size])


@library_settings()
def backfit(
    x: Any, y: Any, bandwidth: Any = "auto", *, sample_weight: Any = None, prob: Any = None, **options: Any
) -> Fit:
    """Fit y = intercept + one curve per column of x. The keywords are those of `AdditiveRegressor`.

    The fit is differentiable in `bandwidth`, `x`, `y`, `sample_weight` and `tuning`. Nothing is raised for a
    fit that fails, since that cannot be done under `jit`: read `converged`. A search for the bandwidths
    ("loo", "gradient", or "auto" with method="rbf") is driven from Python, and so needs concrete data.
    """
    dtype = options.pop("dtype", None)
    problem = padded_problem(x, y, Options(**options), sample_weight, prob, dtype)
    solution = solve_problem(problem, bandwidth, "jax")
    if isinstance(solution.scale, np.ndarray | np.generic):
        solution = jax.tree.map(
            lambda a: jnp.asarray(a, problem.rows.y.dtype if a.dtype.kind == "f" else None), solution
        )
    intercept, components, fitted = compiled(
        _at_rows,
        solution,
        problem.rows.x,
        problem.y_origin,
        problem.missing,
        shown=(shown := problem.design.shown),
    )
    if isinstance(curves := solution.curves, FittedTerms):
        # Without the loss, fits under different ones have one structure, and can be stacked.
        family: Any = curves.family
        solution = solution._replace(curves=curves._replace(family=family._replace(loss=None)))
    by_term: dict[str, Any] = {
        name: _first(getattr(solution, name), shown) for name in ("bandwidth", "degree", "warp", "edf")
    }
    return Fit(
        **solution._replace(intercept=intercept, **by_term)._asdict(),
        components=_first(components, problem.size),
        fitted=_first(fitted, problem.size),
        origin=jax.device_put(problem.x_origin),
        design=problem.design,
    )
