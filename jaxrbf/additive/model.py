"""A fitted model without its training rows: what predicts, and what a model file holds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxrbf.additive.arrays import evaluate
from jaxrbf.data.columns import Column
from jaxrbf.data.inputs import centred
from jaxrbf.data.problem import Curves, Solution
from jaxrbf.inference import Uncertainty
from jaxrbf.noise import relative_noise

_BLOCKS = (256, 4096, 65536)  # the only numbers of points for which anything is compiled

_slopes = jax.jit(lambda curves, x: curves.slopes(x))
_slack = jax.jit(lambda curves, x: curves.slack_at(x))
_relative_noise = jax.jit(relative_noise)


@dataclass(frozen=True)
class Facts:
    """How the fit came about."""

    response: str
    method: str
    loss: str
    tuning: float
    dtype: str
    device: str
    n_rows: int
    n_dropped: int
    gaps: dict[str, int]


@dataclass(frozen=True)
class Model:
    """Its arrays are NumPy's. Points `x` are encoded by `columns`, in float64, with NaN where missing."""

    facts: Facts
    columns: tuple[Column, ...]
    limits: np.ndarray  # 2 x terms
    origin: np.ndarray  # 2 x terms, as in `Problem`
    intercept: float
    solution: Solution
    noise: Curves | None  # the curves of the log of the scale, or None where it is constant

    @property
    def scale(self) -> float:
        return float(self.solution.scale)

    def components(self, x: np.ndarray) -> np.ndarray:
        return self.at(partial(evaluate, self.solution.curves), x)

    def predict(self, components: np.ndarray) -> np.ndarray:
        return self.intercept + np.einsum("ij->i", components)

    def slopes(self, x: np.ndarray) -> np.ndarray:
        slopes = self.at(partial(_slopes, self.solution.curves), x)
        slopes[:, [column.kind == "factor" for column in self.columns]] = np.nan
        return slopes

    def bands(
        self, uncertainty: Uncertainty, x: np.ndarray, level: float, simultaneous: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        margin = self.at(uncertainty.standard_errors, x) * uncertainty.multipliers(level, simultaneous)
        if simultaneous:
            margin += self.at(uncertainty.bias_allowance, x)
        components = self.components(x)
        return components - margin, components + margin

    def noise_scale(self, x: np.ndarray) -> np.ndarray | float:
        relative = 1 if self.noise is None else self.at(partial(_relative_noise, self.noise), x)
        return self.scale * relative + self.at(partial(_slack, self.solution.curves), x)

    def centred(self, x: np.ndarray) -> np.ndarray:
        return centred(x, self.origin, self.facts.dtype)

    def at(self, function: Callable[[np.ndarray], Any], x: np.ndarray) -> np.ndarray:
        """`function` of centred points, which gives one value per point or one per point and term."""
        values = in_blocks(lambda block: function(np.nan_to_num(block)), x, self.centred)
        if (missing := np.isnan(x)).any():
            values[missing if values.ndim == 2 else missing.any(axis=1)] = np.nan
        return values

    def grid(self, points: int = 200) -> np.ndarray:
        """Even steps over each covariate's range. A factor's column holds its levels, and then NaN."""
        points = max(points, *(len(column.levels) for column in self.columns))
        grid = np.linspace(self.limits[0], self.limits[1], points)
        for j, column in enumerate(self.columns):
            if column.kind == "factor":
                grid[:, j] = np.where(np.arange(points) < len(column.levels), np.arange(points), np.nan)
        return grid


def in_blocks(
    function: Callable[[np.ndarray], Any],
    x: np.ndarray,
    prepare: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> np.ndarray:
    """`function(prepare(x))` in float64. Padded blocks bound both the memory and the compilations."""
    size = next((size for size in _BLOCKS if len(x) <= 4 * size), _BLOCKS[-1])
    values = np.empty(0)
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        for start in range(0, max(len(x), 1), size):
            block = prepare(x[start : start + size])
            rows = len(block)
            if rows < size:
                block = np.concatenate([block, np.zeros((size - rows, x.shape[1]), block.dtype)])
            result = np.asarray(function(block))
            values = values if start else np.empty((len(x), *result.shape[1:]))
            values[start : start + rows] = result[:rows]
    return values
