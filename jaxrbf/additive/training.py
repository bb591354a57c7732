"""What a fit says about its own rows. Each part is computed when first read, so that `fit` stays fast."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxrbf.additive.advice import better_family
from jaxrbf.additive.findings import neighbours, shared_code, skew
from jaxrbf.additive.model import Model
from jaxrbf.additive.outliers import beyond_whiskers, median
from jaxrbf.data.inputs import Problem
from jaxrbf.data.options import check_choice, check_positive
from jaxrbf.problem import Solution
from jaxrbf.robust.location import m_location
from jaxrbf.robust.losses import LOSSES
from jaxrbf.robust.outliers import CUTOFF
from jaxrbf.runtime.blocks import by_blocks
from jaxrbf.smooth.inference.linearised import Linearised
from jaxrbf.smooth.inference.posterior import infer
from jaxrbf.smooth.inference.uncertainty import Uncertainty
from jaxrbf.smooth.working import Noise
from jaxrbf.tuning.methods import method

_BINS = 2**16


class Statistics(NamedTuple):
    deviance: float
    r_squared: float
    n_outliers: int
    n_above: int | None  # of those
    findings: list[str]


class Evidence(NamedTuple):
    """All that a model file keeps of a `Training`."""

    statistics: Statistics
    uncertainty: Uncertainty


@dataclass(frozen=True)
class Training:
    model: Model
    problem: Problem
    solution: Solution
    y: np.ndarray  # after any transform
    observed: np.ndarray
    labels: pd.Index
    x: np.ndarray | None  # the covariates, unless they are the core's columns

    @property
    def covariates(self) -> np.ndarray:
        return self.problem.rows.x + self.model.origin if self.x is None else self.x

    @cached_property
    def components(self) -> np.ndarray:
        return by_blocks(self.model.curves.components, self.problem.rows.x)[:, : self.model.design.shown]

    @cached_property
    def link(self) -> np.ndarray:
        return self.model.link(self.components)

    @cached_property
    def fitted(self) -> np.ndarray:
        return self.model.in_response_units(self.link)

    @cached_property
    def residuals(self) -> np.ndarray:
        return self.observed - self.fitted

    @cached_property
    def link_residuals(self) -> np.ndarray:
        return self.y - self.link if self.model.facts.transform else self.residuals

    @property
    def noise(self) -> Noise:
        return self.model.noise_at(self.problem.rows.x)

    @cached_property
    def scaled(self) -> np.ndarray:
        """The standardised residuals."""
        with np.errstate(over="ignore"):
            return self.link_residuals / self.noise.total

    @cached_property
    def held_out_residuals(self) -> np.ndarray:
        predicted = method(self.model.facts.method).held_out_on_host(self.problem, self.solution)
        errors = self.observed - self.model.in_response_units(self.problem.y_origin + predicted)
        return np.where(np.isfinite(predicted), errors, np.nan)

    @cached_property
    def weights(self) -> np.ndarray:
        facts = self.model.facts
        with np.errstate(over="ignore"):
            return LOSSES[facts.loss](facts.tuning).weight(self.scaled)

    @cached_property
    def statistics(self) -> Statistics:
        model, count = self.model, self._count
        facts, loss = model.facts, LOSSES[model.facts.loss](model.facts.tuning)
        middle = median(self.y, count)
        with np.errstate(over="ignore"):
            y = self.y - middle
            location = m_location(*_thinned(y, count, model.scale), 0 * middle, model.scale, loss)
            about = self.link_residuals, y - location
            deviance, null = (float(count @ loss.rho(values / model.scale)) for values in about)
        units = model.scale**2 if facts.loss == "squared" else 1
        flagged, rows = self.flagged(), self.problem.rows
        findings = [
            *skew(model, self.y, self.link_residuals, self.scaled, count / rows.prob),
            *self._advice(flagged),
            *shared_code(model, self.observed, flagged),
            *neighbours(model, self.covariates, flagged),
        ]
        r_squared, above = 1 - deviance / null if null else np.nan, int((self.scaled[flagged] > 0).sum())
        return Statistics(deviance * units, r_squared, int(flagged.sum()), above, findings)

    @cached_property
    def uncertainty(self) -> Any:
        """None for method="rbf"."""
        return None if self.model.facts.method == "rbf" else infer(self.linearised(), self.scaled)

    def linearised(self) -> Linearised:
        problem = self.problem
        return Linearised(
            problem.rows, self.solution, problem.controls, problem.settings(bandwidth_given=False)
        )

    def flagged(self, rule: str = "scale", cutoff: float = CUTOFF) -> np.ndarray:
        check_choice("rule", rule, ("scale", "boxplot"))
        check_positive("cutoff", cutoff)
        return np.abs(self.scaled) > cutoff if rule == "scale" else beyond_whiskers(self.scaled, self._count)

    def table(self, rows: Any = slice(None)) -> pd.DataFrame:
        columns = {
            "observed": self.observed,
            "fitted": self.fitted,
            "residual": self.residuals,
            "scaled_residual": self.scaled,
            "weight": self.weights,
        }
        return pd.DataFrame({name: values[rows] for name, values in columns.items()}, self.labels[rows])

    def _advice(self, flagged: np.ndarray) -> Iterator[str]:
        model = self.model
        if model.facts.method == "smooth" and not model.facts.transform and self.y.min() >= 0:
            yield from better_family(
                self.y, self.fitted, self.noise.total, flagged, model.predictor.log_noise.any(axis=1).sum()
            )

    @property
    def _count(self) -> np.ndarray:
        return np.asarray(self.problem.rows.count, np.float64)


def _thinned(y: np.ndarray, count: np.ndarray, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Many values as the means and counts of narrow bins, which have nearly the same location."""
    if len(y) <= _BINS:
        return y, count
    index = (y * (32 / scale) + _BINS / 2).clip(0, _BINS).astype(np.intp)
    sums, counts = np.bincount(index, count * y), np.bincount(index, count)
    return sums[counts > 0] / counts[counts > 0], counts[counts > 0]
