"""What every search does with its candidates: measure them against the covariates, and validate them."""

import sys
from typing import Any

import numpy as np
from jaxtyping import Float
from tqdm.auto import tqdm

from jaxrbf.data.inputs import Problem
from jaxrbf.runtime.backends import has_accelerator, is_traced, leafwise
from jaxrbf.smooth.subsample import FEW_ROWS
from jaxrbf.tuning.methods import method
from jaxrbf.tuning.validation import Folds, Validation, validate, validate_in_numpy

MULTIPLES = np.array([0.5, 1, 1.5, 2, 2.5, 3])  # of each covariate's deviation
# Defaults of a search: far finer than what tells candidates apart, and soon done with a hopeless one.
LOOSE: dict[str, Any] = {"tol": 1e-5, "max_iter": 200}
# The score is noisy, so m times an automatic bandwidth adds this times log(m)^2 / rows to its log.
SHRINKAGE = 4.0
_FEW = 8  # candidates, for up to which a GPU needs only one program
_WILD = 2.5  # times the span of the middle 80% of a covariate, beyond that span


def require_values(problem: Problem, name: str) -> None:
    if is_traced((problem.rows, problem.controls)):
        raise ValueError(
            f"{name} runs many fits from Python, so it cannot be used under jit, vmap or grad: choose the "
            "bandwidths first, and pass them as numbers."
        )


def progress_bar(total: int | None, unit: str, progress: bool) -> tqdm:
    """Shown on a terminal, once the work has proved long."""
    first = "jax" not in sys.modules or sys.modules["jax"].process_index() == 0
    return tqdm(
        total=total, unit=f" {unit}", disable=None if progress and first else True, delay=2, leave=False
    )


def is_smooth(problem: Problem) -> np.ndarray:
    return np.array([part.traits.has_bandwidth and not part.hidden for part in problem.design.parts])


def deviations(problem: Problem) -> np.ndarray:
    """Each covariate's standard deviation without its wild values; 1 where a bandwidth has no meaning."""
    counts = np.asarray(problem.rows.count, np.float64)
    used, found = counts > 0, []
    for column in np.asarray(problem.rows.x).T:
        values, count = column[used].astype(np.float64), counts[used]
        low, high = np.quantile(values, [0.1, 0.9], weights=count, method="inverted_cdf")
        tame = (np.maximum(low - values, values - high) <= _WILD * (high - low)) | (low == high)
        values, count, size = values[tame], count[tame], np.abs(values[tame]).max() or 1
        squares = count @ (values / size - np.average(values / size, weights=count)) ** 2
        found.append(size * np.sqrt(squares / max(count.sum() - 1, count.sum() / 2)))
    return np.where(is_smooth(problem) & (np.array(found) > 0), found, 1)


def backend_for(problem: Problem, rows: int = FEW_ROWS) -> str:
    """On a CPU, NumPy is the quicker beyond so many rows."""
    in_numpy = "numpy" in method(problem.options.method).backends and problem.size > rows
    concrete = all(isinstance(part, np.ndarray | None) for part in problem.rows) and not is_traced(
        problem.controls
    )
    return "numpy" if in_numpy and concrete and not has_accelerator() else "jax"


def validations(
    problem: Problem, folds: Folds, grid: Float[np.ndarray, "candidates terms"], bar: tqdm, backend: str
) -> Validation:
    """In JAX they come from one compiled program, on every core and device."""
    if backend == "numpy" and folds.numbers is None:
        found = []
        for bandwidth in grid:
            found.append(validate_in_numpy(problem, bandwidth, folds))
            bar.update()
        return leafwise(lambda *parts: np.stack(parts), *found)
    from jaxrbf.runtime.batching import Spread

    grid, shared = grid.astype(problem.rows.x.dtype), (problem.rows, folds, problem.controls)
    settings = method(problem.options.method).for_folds(problem, grid.min(axis=0))
    return Spread(validate, grid, max(len(grid), _FEW), *shared, settings=settings)(grid, bar.update)


def without_isolated(folds: Folds, widest: Float[np.ndarray, "rows"]) -> Folds:
    """Stop scoring the rows that not even the widest candidate predicts. They would rule out all alike."""
    isolated = np.isnan(widest) & (folds.label >= 0)
    if 2 * isolated.sum() > np.sum(folds.label >= 0):
        raise ValueError(
            "No bandwidth can be chosen, because the scale collapsed to zero even at the widest: most rows "
            "are alone in their windows, or tied with their neighbours. Give scale, or use method='smooth'."
        )
    return folds._replace(label=np.where(isolated, -1, folds.label))
