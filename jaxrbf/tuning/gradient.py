"""Descent on the cross-validation score, over the logarithms of the bandwidths."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxrbf.data.inputs import Problem
from jaxrbf.data.options import Options, check_whole
from jaxrbf.data.problem import Controls, Rows, Settings
from jaxrbf.runtime.compiled import compiled
from jaxrbf.tuning.candidates import (
    LOOSE,
    MULTIPLES,
    deviations,
    progress_bar,
    require_values,
    without_isolated,
)
from jaxrbf.tuning.methods import method, padded_problem
from jaxrbf.tuning.splitting import split
from jaxrbf.tuning.validation import Folds, Validation, validate

_STEPS = 50
_RATE = 0.1
_BOUNDS = (0.02, 30)  # in standard deviations
_PATIENCE = 12  # steps without a gain of this share, after which the descent ends
_GAIN = 1e-3
# The gradient does not see the scale collapse. A score this many times the best sends the descent back
# there, to go on with half its steps.
_WORSE = 1.1
_SETBACKS = 3


class Tuning(NamedTuple):
    bandwidth: Float[np.ndarray, "terms"]  # the best that was visited
    score: float
    history: Float[np.ndarray, "steps"]  # the score at each point of `path`
    path: Float[np.ndarray, "steps terms"]  # from the start on


def tune_bandwidth(
    x: Any,
    y: Any,
    start: Any = None,
    optimizer: Any = None,
    *,
    folds: Any = "auto",
    steps: int = _STEPS,
    sample_weight: Any = None,
    prob: Any = None,
    dtype: Any = None,
    progress: bool = True,
    **options: Any,
) -> Tuning:
    """Minimise the log of `cv_score` over the log-bandwidths, with any Optax `optimizer` (Adam at rate 0.1).

    `start` defaults to the covariates' standard deviations, widened until every row can be predicted.
    """
    check_whole("steps", steps, 0)
    problem = padded_problem(x, y, Options(**(LOOSE | options)), sample_weight, prob, dtype)
    require_values(problem, "tune_bandwidth")
    return descend(problem, split(problem, folds), progress, start, optimizer, steps)


def descend(
    problem: Problem,
    folds: Folds,
    progress: bool,
    start: Any = None,
    optimizer: Any = None,
    steps: int = _STEPS,
) -> Tuning:
    import optax  # slow to import, and a grid search does without it

    settings, dtype = problem.settings(bandwidth_given=True), problem.rows.x.dtype
    unit = deviations(problem).astype(dtype)
    optimizer = optax.with_extra_args_support(optax.adam(_RATE) if optimizer is None else optimizer)
    if start is None:
        here, folds = _start(problem, folds, unit)
    else:
        here = _visit(np.log(problem.bandwidth(start) / unit), problem, folds, unit)
        if not here.is_finite:
            raise ValueError(
                "The score is infinite at start, where some row cannot be predicted or the scale collapsed "
                "to zero: widen the bandwidths."
            )
    low, high = np.minimum(np.log(_BOUNDS[0]), here.point), np.maximum(np.log(_BOUNDS[1]), here.point)

    @jax.jit
    def propose(
        point: Array, value: Array, slope: Array, state: Any, data: tuple[Any, Rows, Folds, Any]
    ) -> tuple[Array, Any]:
        def objective(point: Array) -> Array:  # for an optimiser with a line search
            return _objective(point, *data, settings)[0]

        return optimizer.update(slope, state, point, value=value, grad=slope, value_fn=objective)

    state, data = optimizer.init(here.point), (unit, problem.rows, folds, problem.controls)
    best, setbacks = here, 0
    points, scores = [here.point], [here.score]
    with progress_bar(steps, "steps", progress) as bar:
        while len(scores) <= steps and setbacks < _SETBACKS and not _stalled(scores):
            move, state = propose(here.point, here.value, here.slope, state, data)
            here = _visit(
                np.clip(here.point + np.asarray(move) / 2**setbacks, low, high), problem, folds, unit
            )
            points.append(here.point)
            scores.append(here.score)
            if not here.is_finite or here.score > _WORSE * best.score:
                here, state, setbacks = best, optimizer.init(best.point), setbacks + 1
            best = min(best, here, key=lambda visit: visit.score)
            bar.update()
    path = (unit * np.exp(points)).astype(np.float64)
    return Tuning((unit * np.exp(best.point)).astype(np.float64), best.score, np.array(scores), path)


class _Visit(NamedTuple):
    point: np.ndarray  # the logs of the bandwidths, in standard deviations
    value: np.ndarray
    slope: np.ndarray
    validation: Validation

    @property
    def score(self) -> float:
        return float(self.validation.score)

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.score) and np.isfinite(self.slope).all())


def _objective(
    point: Array, unit: Array, rows: Rows, folds: Folds, controls: Controls, settings: Settings
) -> tuple[Array, Validation]:
    """The log of the score, so that no step depends on the units of y."""
    validation = validate(unit * jnp.exp(point), rows, folds, controls, settings)
    return jnp.log(validation.score + jnp.finfo(point.dtype).tiny), validation


_value_and_slope = jax.value_and_grad(_objective, has_aux=True)


def _visit(point: np.ndarray, problem: Problem, folds: Folds, unit: np.ndarray) -> _Visit:
    point = point.astype(unit.dtype)
    settings = method(problem.options.method).for_folds(problem, unit * np.exp(point))
    found = compiled(_value_and_slope, point, unit, problem.rows, folds, problem.controls, settings=settings)
    (value, validation), slope = jax.device_get(found)
    return _Visit(point, value, slope, validation)


def _start(problem: Problem, folds: Folds, unit: np.ndarray) -> tuple[_Visit, Folds]:
    for multiple in MULTIPLES[1:]:
        here = _visit(np.full(len(unit), np.log(multiple)), problem, folds, unit)
        if here.is_finite:
            return here, folds
    if np.isnan(here.validation.predictions[folds.label >= 0]).any():
        return _start(problem, without_isolated(folds, here.validation), unit)
    raise ValueError("The score overflows at every start: use a robust loss, or rescale y.")


def _stalled(scores: list[float]) -> bool:
    return len(scores) > _PATIENCE and min(scores) >= (1 - _GAIN) * min(scores[:-_PATIENCE])
