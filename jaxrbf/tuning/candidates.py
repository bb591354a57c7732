"""What every search does with its candidates: measure them against the covariates, and validate them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from jaxrbf.data.inputs import Problem
from jaxrbf.runtime.backends import is_traced
from jaxrbf.runtime.batching import from_first_process, full_load, spread
from jaxrbf.tuning.methods import method
from jaxrbf.tuning.validation import Folds, Validation, validate

MULTIPLES = np.array([0.5, 1, 1.5, 2, 2.5, 3])  # of each covariate's standard deviation
# Defaults of a search: far finer than what tells candidates apart, and soon done with a hopeless one.
LOOSE: dict[str, Any] = {"tol": 1e-5, "max_iter": 200}


def require_values(problem: Problem, name: str) -> None:
    if is_traced((problem.rows, problem.controls)):
        raise ValueError(
            f"{name} runs many fits from Python, so it cannot be used under jit, vmap or grad: choose the "
            "bandwidths first, and pass them as numbers."
        )


def progress_bar(total: int | None, unit: str, progress: bool) -> tqdm:
    """Shown on a terminal, once the work has proved long."""
    hidden = None if progress and jax.process_index() == 0 else True
    return tqdm(total=total, unit=f" {unit}", disable=hidden, delay=2, leave=False)


def is_smooth(problem: Problem) -> np.ndarray:
    return np.array(problem.options.kinds(problem.rows.x.shape[1])) == "smooth"


def deviations(problem: Problem) -> np.ndarray:
    """Each covariate's standard deviation; 1 where a bandwidth would have no meaning."""
    count = np.asarray(problem.rows.count, np.float64)
    used, found = count > 0, []
    for column in np.asarray(problem.rows.x).T:
        values = column[used].astype(np.float64)
        size = np.abs(values).max() or 1
        squares = count[used] @ (values / size - np.average(values / size, weights=count[used])) ** 2
        found.append(size * np.sqrt(squares / max(count.sum() - 1, count.sum() / 2)))
    return np.where(is_smooth(problem) & (np.array(found) > 0), found, 1)


def validations(problem: Problem, folds: Folds, grid: np.ndarray, bar: tqdm) -> Iterator[Validation]:
    """The candidates' results, a chunk at a time, from one compiled program on every core and device."""
    grid = grid.astype(problem.rows.x.dtype)
    shared: Any = problem.rows, folds, problem.controls
    settings = method(problem.options.method).for_folds(problem, grid.min(axis=0))
    size = int(from_first_process(np.int32(full_load(validate, grid, *shared, settings=settings))))
    for chunk in np.array_split(grid, -(-len(grid) // (2 * size))):
        yield spread(validate, chunk, *shared, settings=settings)
        bar.update(len(chunk))


def without_isolated(folds: Folds, widest: Validation) -> Folds:
    """Stop scoring the rows that not even the widest candidate predicts. They would rule out all alike."""
    isolated = np.isnan(widest.predictions) & (folds.label >= 0)
    if 2 * isolated.sum() > np.sum(folds.label >= 0):
        raise ValueError(
            "No bandwidth can be chosen, because the scale collapsed to zero even at the widest: most rows "
            "are alone in their windows, or tied with their neighbours. Give scale, or use method='smooth'."
        )
    return replace(folds, label=np.where(isolated, -1, folds.label))  # type: ignore[arg-type]
