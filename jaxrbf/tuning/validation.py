"""Cross-validation of one candidate, for either method."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxrbf.data.inputs import Problem
from jaxrbf.problem import Controls, Rows, Settings
from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.families.exponential import ExponentialFamily
from jaxrbf.tuning.methods import method
from jaxrbf.tuning.scores import likelihood_score


class Folds(NamedTuple):
    label: Int[Array, "rows"]  # from 0; -1 for a row that is never held out, and so not scored
    numbers: Int[Array, "folds"] | None  # of those to refit; None leaves each row out by a Newton step
    scales: Float[Array, "rows"] | None = None  # by which the errors are standardised, if they are known


class Validation(NamedTuple):
    predictions: Float[Array, "rows"]
    score: Float[Array, ""]
    unsettled: Int[Array, ""]  # fits that did not converge


def validate(
    bandwidth: Float[Array, "terms"], rows: Rows, folds: Folds, controls: Controls, settings: Settings
) -> Validation:
    """Predict each row from a fit without its fold, and score the errors. It is pure, for use under `jit`."""
    from jaxrbf.tuning.refitting import refitted  # which imports JAX

    chosen, family = method(settings.method), None
    if folds.numbers is None or settings.family != "gaussian":
        family = (solution := chosen.solve(rows, bandwidth, controls, settings)).curves.family
    if folds.numbers is not None:
        predictions, unsettled = refitted(bandwidth, rows, folds.label, folds.numbers, controls, settings)
    else:
        predictions, unsettled = chosen.held_out(rows, solution, controls, settings), ~solution.converged
    return _scored(predictions, unsettled, rows, folds, settings.method, settings.loss, family)


def validate_in_numpy(problem: Problem, bandwidth: Float[np.ndarray, "terms"], folds: Folds) -> Validation:
    """The same for approximate folds, with nothing to compile."""
    chosen, options = method(problem.options.method), problem.options
    solution = chosen.run(problem, bandwidth, "numpy")
    predictions = chosen.held_out_on_host(problem, solution)
    with np.errstate(over="ignore"):
        return _scored(
            predictions,
            ~solution.converged,
            problem.rows,
            folds,
            options.method,
            options.loss,
            solution.curves.family,
        )


def _scored(
    predictions: Array, unsettled: Array, rows: Rows, folds: Folds, name: str, loss: str, family: Any
) -> Validation:
    """The mean squared error for squared loss, and else its robust match; or a likelihood's score.

    A row that cannot be predicted makes it infinite. One whose Newton step is unsafe is a gross error.
    """
    xp, known = backend(predictions).xp, backend(predictions).xp.isfinite(predictions) & (folds.label >= 0)
    weight = xp.where(folds.label < 0, 0, rows.count / rows.prob)
    gross = xp.finfo(predictions.dtype).max ** 0.45
    errors = xp.where(known, rows.y - xp.where(known, predictions, 0), gross * (weight > 0))
    if isinstance(family, ExponentialFamily):
        score = likelihood_score(family, rows, xp.where(known, predictions, 0), known, weight)
        predictions, bad = family.mean(predictions), xp.isnan(predictions)
    elif loss == "squared":
        score, bad = weight @ errors**2 / weight.sum(), ~known
    else:
        score = method(name).robust_square(errors.clip(-gross, gross), weight, folds.scales)
        bad = xp.isnan(predictions)
    hopeless = (bad & (weight > 0)).any() | (2 * weight @ known < weight.sum())
    predictions = xp.where(known, predictions, xp.nan)
    score = xp.where(xp.isnan(weight.sum()), xp.nan, xp.where(hopeless, xp.inf, score))  # NaN: refused input
    return Validation(predictions, score, xp.asarray(unsettled, "int32"))
