"""Running `method="rbf"` and reading its curves from Python."""

from dataclasses import dataclass

import jax
import numpy as np
from jax import Array

from jaxrbf.data.inputs import Problem
from jaxrbf.data.problem import Settings, Solution
from jaxrbf.rbf.curves import LocalCurves
from jaxrbf.rbf.fit import padded_size, solve
from jaxrbf.runtime.compiled import compiled

_BLOCKS = (256, 4096, 65536)  # the only numbers of points for which anything is compiled


def run(problem: Problem, bandwidth: Array | None, backend: str) -> Solution:
    problem = problem.padded(padded_size(problem.size))
    return compiled(solve, problem.rows, bandwidth, problem.controls, settings=problem.settings(True))


def for_folds(problem: Problem, bandwidth: Array) -> Settings:
    return problem.settings(bandwidth_given=True)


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

    def row_scales(self, x: np.ndarray, scale: float) -> np.ndarray:
        return np.full(len(x), scale)
