"""Running `method="rbf"` and reading its curves from Python."""

from dataclasses import dataclass

import jax
import numpy as np
from jax import Array

from jaxrbf.data.inputs import Problem
from jaxrbf.data.options import RESOLUTIONS, resolution_for
from jaxrbf.problem import Settings, Solution
from jaxrbf.rbf.curves import LocalCurves
from jaxrbf.rbf.fit import padded_size, solve
from jaxrbf.rbf.held_out import held_out
from jaxrbf.runtime.backends import is_traced
from jaxrbf.runtime.compiled import compiled
from jaxrbf.runtime.mapping import on_cpu

_HELD_OUT_KNOTS = 128  # of all terms together, which cost next to nothing
_BLOCKS = (256, 4096, 65536)  # the only numbers of points for which anything is compiled


def run(problem: Problem, bandwidth: Array | None, backend: str) -> Solution:
    problem = problem.padded(padded_size(problem.size))
    return compiled(solve, problem.rows, bandwidth, problem.controls, settings=_settings(problem))


def for_folds(problem: Problem, bandwidth: Array) -> Settings:
    """The size is the number of knots for `held_out`: at least two to a bandwidth, if that is known."""
    (x, _, count, _), size = problem.rows[:4], problem.options.resolution
    if size is None and not is_traced((x, count, bandwidth)):
        gaps = np.diff(np.sort(np.asarray(x)[np.asarray(count) > 0], axis=0), axis=0)
        needed = np.minimum(2 * gaps / np.asarray(bandwidth), 1).sum(axis=0).max()
        wanted = max(needed, _HELD_OUT_KNOTS / x.shape[1])
        size = resolution_for(min(wanted, len(x)))
    return _settings(problem)._replace(sizes=(size or RESOLUTIONS[1],))


def _settings(problem: Problem) -> Settings:
    """An accelerator's work grows with the knots that it is compiled for. A CPU skips those not in use."""
    settings, x = problem.settings(bandwidth_given=True), problem.rows.x
    if on_cpu() or is_traced(x):
        return settings
    distinct = (len(np.unique(column)) for column in np.asarray(x).T)
    return settings._replace(knots=tuple(min(padded_size(size), len(x)) for size in distinct))


def held_out_on_host(problem: Problem, solution: Solution) -> np.ndarray:
    problem = problem.padded(padded_size(problem.size))
    with jax.enable_x64(True):
        settings = for_folds(problem, solution.bandwidth)
        predicted = compiled(held_out, problem.rows, solution, problem.controls, settings=settings)
    return np.asarray(predicted, np.float64)[: problem.size]


@dataclass(frozen=True)
class HostCurves:
    curves: LocalCurves

    def components(self, x: np.ndarray) -> np.ndarray:
        size = next((size for size in _BLOCKS if len(x) <= 4 * size), _BLOCKS[-1])
        padded = np.pad(x, ((0, -len(x) % size), (0, 0))).astype(self.curves.scale.dtype)
        with jax.enable_x64(True):
            parts = [
                compiled(LocalCurves.components, self.curves, b) for b in padded.reshape(-1, size, x.shape[1])
            ]
        return np.concatenate([x[:0], *parts], dtype=np.float64)[: len(x)]
