"""Descent on the cross-validation score, over the logarithms of the bandwidths."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize

from jaxrbf.data.inputs import Problem
from jaxrbf.data.options import Options, check_whole
from jaxrbf.runtime.backends import Array
from jaxrbf.tuning.candidates import (
    LOOSE,
    MULTIPLES,
    SHRINKAGE,
    backend_for,
    deviations,
    progress_bar,
    require_values,
    without_isolated,
)
from jaxrbf.tuning.methods import method, padded_problem
from jaxrbf.tuning.slopes import ByDifferences, ByGradient, Visit, objective
from jaxrbf.tuning.splitting import split
from jaxrbf.tuning.validation import Folds

_STEPS = 50
_BOUNDS = (0.02, 30)  # in deviations
_REACH = 0.7  # in the log of a bandwidth, of one run of L-BFGS
_TRIFLE = 0.3  # a gain in the log of the score, times the rows, that is far below its noise
_TRIES = 4  # of a line search
_PATIENCE, _GAIN = 12, 1e-3  # an Optax descent ends after so many steps without a gain of this share
# The gradient does not see the scale collapse. A score this many times the best sends an Optax descent back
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
    """Minimise the log of `cv_score` over the log-bandwidths, by L-BFGS or with any Optax `optimizer`.

    `start` defaults to the automatic bandwidths. For method="rbf" it is the covariates' deviations, widened
    until every row can be predicted.
    """
    check_whole("steps", steps, 0)
    problem = padded_problem(x, y, Options(**(LOOSE | options)), sample_weight, prob, dtype)
    require_values(problem, "tune_bandwidth")
    return descend(problem, split(problem, folds), progress, start, optimizer, steps)


class _OutOfSteps(Exception):
    pass


def descend(
    problem: Problem,
    folds: Folds,
    progress: bool,
    start: Any = None,
    optimizer: Any = None,
    steps: int = _STEPS,
    searched: Any = None,
    backend: str = "jax",
) -> Tuning:
    """With the terms that are `searched`, the start is an automatic fit, and leaving it is penalised."""
    unit, rows = deviations(problem).astype(problem.rows.x.dtype), int(np.count_nonzero(folds.label >= 0))

    def slopes(folds: Folds) -> Any:
        in_numpy = backend == "numpy"
        return ByDifferences(problem, folds, unit, searched) if in_numpy else ByGradient(problem, folds, unit)

    starts = _starts(problem, unit, rows) if start is None else [problem.bandwidth(start) / unit]
    first = _first_finite(at := slopes(folds), starts)
    if not first.is_finite and (start is None or searched is not None):
        first = _first_finite(at := slopes(without_isolated(folds, first.validation.predictions)), starts)
    if not first.is_finite:
        raise ValueError(
            "The score is infinite at start, where some row cannot be predicted, the scale collapsed to zero "
            "or y overflowed: widen the bandwidths, use a robust loss, or rescale y."
        )
    low = np.minimum(np.log(_BOUNDS[0]), first.point - _REACH)
    high, visits = np.maximum(np.log(_BOUNDS[1]), first.point), [first]
    penalty = 0 if searched is None else SHRINKAGE / rows

    def visit(point: np.ndarray) -> Visit:
        if len(visits) > steps:
            raise _OutOfSteps
        point, value, slope, found = at(np.clip(point, low, high))
        away = point - first.point
        value, slope = value + penalty * away @ away, slope + 2 * penalty * away
        visits.append(Visit(point, value, slope, found._replace(predictions=None)))
        bar.update()
        return visits[-1]

    def in_runs_of_lbfgs(here: Visit) -> None:
        """Each stays within reach of the best so far, and another follows if it ends at that limit."""
        while True:
            limits = np.maximum(low, here.point - _REACH), np.minimum(high, here.point + _REACH)
            _by_lbfgs(visit, here, np.transpose(limits), _TRIFLE / rows)
            before, here = here, visits[_best(visits)]
            if np.abs(here.point - before.point).max() < 0.99 * _REACH:
                return

    with progress_bar(steps, "steps", progress) as bar, suppress(_OutOfSteps):
        if optimizer is None:
            in_runs_of_lbfgs(first)
        else:
            _by_optax(visit, first, optimizer, at)
    path = (unit * np.exp([visited.point for visited in visits])).astype(np.float64)[
        :, : problem.design.shown
    ]
    history = np.array([visited.score for visited in visits])
    return Tuning(path[_best(visits)], float(history[_best(visits)]), history, path)


def _best(visits: list[Visit]) -> int:
    return int(np.argmin([float(visit.value) if visit.is_finite else np.inf for visit in visits]))


def _starts(problem: Problem, unit: np.ndarray, rows: int) -> list[np.ndarray]:
    """In deviations, to be tried in turn."""
    if (chosen := method(problem.options.method)).automatic:
        given = problem.settings(bandwidth_given=True)
        fixed = problem.with_options(degree=given.degree, warp=given.warp)
        return [np.asarray(chosen.run(fixed, None, backend_for(problem, rows=0)).bandwidth) / unit]
    # A box of normal covariates must hold the root of the rows: in less, the scale may collapse.
    enough = (m for m in MULTIPLES[1:] if math.erf(m / 2) ** len(unit) > rows**-0.5 or m == MULTIPLES[-1])
    return [np.full(len(unit), multiple) for multiple in enough]


def _first_finite(at: Callable[[np.ndarray], Visit], starts: Any) -> Visit:
    """Or else the last."""
    for start in starts:
        if (here := at(np.log(start))).is_finite:
            break
    return here


def _by_lbfgs(visit: Callable[[np.ndarray], Visit], first: Visit, bounds: np.ndarray, trifle: float) -> None:
    """Scaled so that the first step changes the log-bandwidths by a half."""
    size = 0.5 / (np.linalg.norm(first.slope) + trifle)

    def value_and_slope(point: np.ndarray) -> tuple[float, np.ndarray]:
        here = first if np.array_equal(point, first.point) else visit(point)
        if not here.is_finite:  # as bad as the start, on a slope that leads back there
            return 0.0, -size * first.slope.astype(float)
        return size * float(here.value - first.value), size * here.slope.astype(float)

    def stop_at_a_trifle(intermediate_result: Any) -> None:
        values.append(intermediate_result.fun)
        if len(values) > 2 and values[-3] - values[-1] < size * trifle:
            raise StopIteration

    values, options = [0.0], {"maxls": _TRIES, "gtol": size * trifle}
    minimize(
        value_and_slope, first.point, jac=True, bounds=bounds, callback=stop_at_a_trifle, options=options
    )


def _proposal(
    point: Array,
    value: Array,
    slope: Array,
    state: Any,
    data: tuple[Any, Any, Any, Any],
    optimizer: Any,
    settings: Any,
) -> Any:
    """The optimiser's move, and its next state."""
    import optax

    def value_at(point: Array) -> Array:  # for an optimiser with a line search
        return objective(point, *data, settings)[0]

    update = optax.with_extra_args_support(optimizer).update
    return update(slope, state, point, value=value, grad=slope, value_fn=value_at)


def _by_optax(visit: Callable[[np.ndarray], Visit], here: Visit, optimizer: Any, at: ByGradient) -> None:
    from jaxrbf.runtime.compiled import compiled

    state, best, setbacks, scores = optimizer.init(here.point), here, 0, [here.score]
    while setbacks < _SETBACKS and not _stalled(scores):
        now = here.point, here.value, here.slope, state, at.data
        move, state = compiled(_proposal, *now, optimizer=optimizer, settings=at.settings)
        here = visit(here.point + np.asarray(move) / 2**setbacks)
        scores.append(here.score)
        if not here.is_finite or here.score > _WORSE * best.score:
            here, state, setbacks = best, optimizer.init(best.point), setbacks + 1
        best = min(best, here, key=lambda visited: visited.score)


def _stalled(scores: list[float]) -> bool:
    return len(scores) > _PATIENCE and min(scores) >= (1 - _GAIN) * min(scores[:-_PATIENCE])
