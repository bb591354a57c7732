"""The fit without one term, for a score test of labels or counts.

Rows lose their information as their mean nears 0 or 1. So at the fit itself, the larger an effect the less
significant it may seem (Hauck and Donner 1977). Without the term they have it back.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxrbf.smooth.algebra.matrix import model_matrix
from jaxrbf.smooth.algebra.tables import read_all
from jaxrbf.smooth.families.exponential import bounded
from jaxrbf.smooth.families.moments import Residuals
from jaxrbf.smooth.inference.linearised import Linearised

ABSENT = 1e6  # a penalty of this many times the information leaves nothing of an effect
_UNDERSTATED = 1.25  # the deviance over its quadratic approximation, from which that will not do
_STEPS, _SMALL = 25, 0.1  # a step that gains less deviance than this is the last


class NullModels:
    """The rows keep the fit's robustness weights, or else those that the term explains would be rejected."""

    def __init__(self, model: Linearised) -> None:
        self._model, self._rows, rows = model, model.working, model.working
        self._family, self._observed = rows.family.for_terms(), rows.batch.observed
        self._mass, self._information = rows.batch.mass * rows.weight, rows.information * rows.weight
        self._least = self._deviance(self._rows.fitted)

    def without(self, term: int) -> tuple[Linearised, float] | None:
        """The model about the fit without the term, and a bound on the deviance that this adds.

        The bound is that of the other terms' sum, shifted and stretched. The result is None if that is about
        what Wald's test takes it for.
        """
        model, rows, effect = self._model, self._rows, self._effect(term)
        others = np.c_[np.ones(len(effect)), rows.fitted - effect]

        def stretched(weight: np.ndarray, values: np.ndarray) -> np.ndarray:
            weighted = others.T * weight
            return others @ np.linalg.lstsq(weighted @ others, weighted @ values, rcond=1e-12)[0]

        fitted = stretched(self._information, rows.fitted)
        expected = 1 + _UNDERSTATED * self._information @ (rows.fitted - fitted) ** 2
        if self._deviance(fitted) - self._least < expected:
            return None
        typical = self._family.linked(np.average(self._observed.y, weights=self._mass), 1e6)
        constant = np.full(len(effect), typical - np.average(self._observed.offset, weights=self._mass))
        fitted = self._reweighted(stretched, min(constant, fitted, key=self._deviance))
        if (added := self._deviance(fitted) - self._least) < expected:
            return None
        matrix = model_matrix(model.blocks, rows.batch.places)

        def refitted(weight: np.ndarray, values: np.ndarray) -> np.ndarray:
            normal, penalty = matrix.normal(weight, values), model.penalty_for(weight.sum())
            penalty[model.spans[term]] = ABSENT * weight.sum()
            coefficients = normal.factor(penalty).solve(normal.target)
            return read_all(rows.batch.places, model.blocks.tables(coefficients))

        return self._about(matrix, self._reweighted(refitted, fitted)), added

    def _about(self, matrix: Any, fitted: Float[np.ndarray, "rows"]) -> Linearised:
        model, family, link = self._model, self._family, fitted + self._observed.offset
        weight, values, residuals = self._working(fitted)
        normal, known = matrix.normal(weight, values), family.has_known_variance and not family.dispersion
        excess = model.sampling.about(weight, self._rows.weight * residuals.working**2 / residuals.variance)
        meat = normal if np.all(excess == 1) else matrix.normal(weight * excess, values)
        return model.about(normal, meat, 1.0 if known else self._dispersion(link, residuals))

    def _dispersion(self, link: Float[np.ndarray, "rows"], residuals: Residuals) -> float:
        """Pearson's, with the null model's variances, since the fit's leave out its zeros.

        It is the lesser of two: the term inflates that about the null model, and outliers that about the fit.
        """
        family, mass, (_, residual, variance) = self._family, self._rows.batch.mass, residuals
        means = self._observed._replace(y=family.mean(bounded(self._rows.link)))
        explained = family.residuals(means, link).working
        about_null = self._mass @ (residual**2 / variance) / max(self._mass.sum() - 1, 1)
        df = max(mass.sum() - 1 - self._model.solution.edf.sum(), 1)
        return max(min(about_null, mass @ ((residual - explained) ** 2 / variance) / df), 1)

    def _reweighted(
        self, solve: Callable[[np.ndarray, np.ndarray], np.ndarray], fitted: np.ndarray
    ) -> np.ndarray:
        """Iteratively reweighted least squares. `solve` fits weights and values."""
        for _ in range(_STEPS):
            weight, values, _ = self._working(fitted)
            change = solve(weight, values) - fitted
            length = self._family.step_limit(fitted + self._observed.offset, change, weight > 0)
            fitted = fitted + length * change
            if weight @ change**2 < _SMALL:
                break
        return fitted

    def _working(self, fitted: Float[np.ndarray, "rows"]) -> tuple[np.ndarray, np.ndarray, Residuals]:
        """The weights and the response, with the family's prior, and what they are made of."""
        residuals = self._family.residuals(self._observed, fitted + self._observed.offset)
        _, residual, variance = residuals
        precision = 1 / variance + self._family.prior(fitted)
        return self._mass * precision, (fitted + residual) / (variance * precision), residuals

    def _effect(self, term: int) -> Float[np.ndarray, "rows"]:
        block = self._model.block_of[term]
        places, table = self._rows.batch.places[block], self._rows.estimate.tables[block]
        return places.read(table) if block else places.each(table)[term]

    def _deviance(self, fitted: Float[np.ndarray, "rows"]) -> float:
        return self._mass @ self._family.deviance(self._observed, fitted + self._observed.offset)
