"""Cross-validation of given bandwidths: of one, differentiably, or of a whole grid."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxrbf.data.inputs import Problem
from jaxrbf.data.options import Options
from jaxrbf.runtime.backends import is_traced
from jaxrbf.runtime.compiled import compiled
from jaxrbf.runtime.settings import library_settings
from jaxrbf.tuning.candidates import LOOSE, backend_for, progress_bar, require_values, validations
from jaxrbf.tuning.methods import method, padded_problem
from jaxrbf.tuning.splitting import split
from jaxrbf.tuning.validation import validate, validate_in_numpy


class CrossValidation(NamedTuple):
    predictions: Float[np.ndarray, "candidates rows"]
    scores: Float[np.ndarray, "candidates"]
    best: Float[np.ndarray, "terms"]  # NaN if no candidate has a finite score
    unsettled: Int[np.ndarray, "candidates"]  # fits that did not converge


@library_settings()
def cv_score(
    x: Any,
    y: Any,
    bandwidth: Any,
    folds: Any = None,
    *,
    sample_weight: Any = None,
    prob: Any = None,
    dtype: Any = None,
    **options: Any,
) -> Float[Array, ""]:
    """The cross-validation score of one bandwidth per term; infinite if some row cannot be predicted.

    Pure, and differentiable as `backfit` is. `folds` is None for leave-one-out,
    "approximate" for that from one fit, a count, or one label per row. Other keywords are `backfit`'s.
    """
    problem = padded_problem(x, y, Options(**options), sample_weight, prob, dtype)
    bandwidth, folds = problem.bandwidth(bandwidth), split(problem, folds)
    if folds.numbers is None and backend_for(problem) == "numpy" and not is_traced(bandwidth):
        return jnp.asarray(validate_in_numpy(problem, bandwidth, folds).score, bandwidth.dtype)
    settings = method(problem.options.method).for_folds(problem, bandwidth)
    return compiled(validate, bandwidth, problem.rows, folds, problem.controls, settings=settings).score


@library_settings()
def cross_validate(
    x: Any,
    y: Any,
    grid: Any,
    folds: Any = None,
    *,
    sample_weight: Any = None,
    prob: Any = None,
    dtype: Any = None,
    progress: bool = True,
    **options: Any,
) -> CrossValidation:
    """Held-out predictions and `cv_score` for each row of `grid`, which is candidates x terms."""
    problem = padded_problem(x, y, Options(**(LOOSE | options)), sample_weight, prob, dtype)
    require_values(problem, "cross_validate")
    grid = _checked(problem, grid)
    with progress_bar(len(grid), "candidates", progress) as bar:
        padded = np.array([*map(problem.design.padded, grid)])
        found = validations(problem, split(problem, folds), padded, bar, backend_for(problem))
    best = grid[found.score.argmin()] if np.isfinite(found.score).any() else np.full(grid.shape[1], np.nan)
    predictions = found.predictions[:, : problem.size].astype(np.float64) + problem.y_origin
    return CrossValidation(predictions, found.score, best, found.unsettled)


def _checked(problem: Problem, grid: Any) -> np.ndarray:
    terms = problem.design.shown
    try:
        grid = np.array(grid, np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"grid must be a table of numbers, candidates x {terms} terms.") from None
    grid = grid[:, None] if grid.ndim == 1 and terms == 1 else grid
    if grid.ndim != 2 or grid.shape[1] != terms or not len(grid):
        raise ValueError(f"grid must be candidates x {terms} terms, not {grid.shape}.")
    if not (good := ((grid > 0) & (grid < np.inf)).all(axis=1)).all():
        row = good.argmin()
        raise ValueError(
            f"Every bandwidth must be a positive number, but row {row} of grid is {grid[row].tolist()}."
        )
    return grid
