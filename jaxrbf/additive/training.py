"""What a fit says about its own rows. Each part is computed when first read, so that `fit` stays fast."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxrbf.additive.arrays import evaluate
from jaxrbf.additive.model import Model, in_blocks
from jaxrbf.additive.outliers import beyond_whiskers, order_statistics
from jaxrbf.data.inputs import Problem
from jaxrbf.data.options import check_choice, check_positive
from jaxrbf.data.problem import Rows
from jaxrbf.inference import Uncertainty, infer
from jaxrbf.robust.losses import LOSSES
from jaxrbf.robust.scales import m_location
from jaxrbf.runtime.programs import kept_jit

CUTOFF = 3


class Statistics(NamedTuple):
    deviance: float
    r_squared: float
    n_outliers: int


class Evidence(NamedTuple):
    """All that a model file keeps of a `Training`."""

    statistics: Statistics
    uncertainty: Uncertainty


@dataclass(frozen=True)
class Training:
    model: Model
    problem: Problem
    y: np.ndarray
    labels: pd.Index

    @property
    def covariates(self) -> np.ndarray:
        origin = self.model.origin.sum(axis=0, dtype=np.float64)
        return np.asarray(self.problem.rows.x)[: len(self.y)] + origin

    @cached_property
    def components(self) -> np.ndarray:
        x: Any = self.problem.rows.x
        return in_blocks(partial(evaluate, self.model.solution.curves), x[: len(self.y)])

    @cached_property
    def fitted(self) -> np.ndarray:
        return self.model.predict(self.components)

    @cached_property
    def residuals(self) -> np.ndarray:
        return self.y - self.fitted

    @cached_property
    def scaled(self) -> np.ndarray:
        """The residuals, each in its own row's scale."""
        with np.errstate(over="ignore"):
            return self.residuals / self.model.scale / np.asarray(self.problem.rows.noise)[: len(self.y)]

    @cached_property
    def weights(self) -> np.ndarray:
        facts = self.model.facts
        with np.errstate(over="ignore"):
            return LOSSES[facts.loss].weight(self.scaled, facts.tuning)

    @cached_property
    def statistics(self) -> Statistics:
        model, rows, size = self.model, self.problem.rows, len(self.y)
        residuals = np.pad(self.residuals, (0, len(rows.y) - size))
        median = order_statistics(self.y, self._count, [(self._count.sum() + 1) / 2])[0]
        with jax.enable_x64(True):
            start, facts = median - self.problem.y_origin, model.facts
            deviance, null = map(
                float, _deviances(rows, residuals, start, model.scale, facts.tuning, facts.loss)
            )
        units = model.scale**2 if facts.loss == "squared" else 1
        return Statistics(
            deviance * units, 1 - deviance / null if null else np.nan, int(self.flagged().sum())
        )

    @cached_property
    def uncertainty(self) -> Any:
        if self.model.facts.method == "rbf":
            return None
        return infer(self.problem, self.model.solution)

    def flagged(self, rule: str = "scale", cutoff: float = CUTOFF) -> np.ndarray:
        check_choice("rule", rule, ("scale", "boxplot"))
        check_positive("cutoff", cutoff)
        return np.abs(self.scaled) > cutoff if rule == "scale" else beyond_whiskers(self.scaled, self._count)

    def table(self, rows: Any = slice(None)) -> pd.DataFrame:
        columns = {
            "observed": self.y,
            "fitted": self.fitted,
            "residual": self.residuals,
            "scaled_residual": self.scaled,
            "weight": self.weights,
        }
        return pd.DataFrame({name: values[rows] for name, values in columns.items()}, self.labels[rows])

    @property
    def _count(self) -> np.ndarray:
        return np.asarray(self.problem.rows.count[: len(self.y)], np.float64)


@partial(kept_jit, static_argnames="loss")
def _deviances(rows: Rows, residuals: Array, start: Array, scale: Array, tuning: float, loss: str) -> Any:
    """Sums of rho about the fit, and about the M-location of y."""
    y, count, rho = rows.y.astype(residuals.dtype), rows.count, LOSSES[loss].rho
    location = m_location(y, count, start, scale, LOSSES[loss], tuning)
    about = (residuals, y - location)
    return [jnp.sum(jnp.where(count > 0, count * rho(values / scale, tuning), 0)) for values in about]
