"""Positive amounts, whose standard deviation is a fixed share of their mean. Its square is the dispersion."""

import numpy as np
from jaxtyping import Float
from scipy.special import gammainc, gammaincc, gammaincinv

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.families.exponential import ExponentialFamily, Observed, bounded, signed_root
from jaxrbf.smooth.families.moments import Residuals
from jaxrbf.smooth.families.negative_binomial import stirling_error

_POINTS = 128


class Gamma(ExponentialFamily):
    takes = "numbers above 0"

    @staticmethod
    def admits(y: Array) -> Array:
        return y > 0

    @property
    def variance(self) -> Float[Array, ""]:
        return self.dispersion + self.least**2

    def residuals(self, rows: Observed, link: Array) -> Residuals:
        return self._of_logs(backend(link).xp.log(rows.y) - link)

    def outcomes(self) -> tuple[Residuals, Array]:
        xp, size = backend(self.least).xp, self.variance**0.5
        low, high = -6 * size - 18 * size**2, xp.log1p(6 * size + 16 * size**2)
        residuals = self._of_logs(low + (high - low) * np.linspace(0, 1, _POINTS, dtype=size.dtype)[None])
        return residuals, xp.exp(-(residuals.deviance**2) / 2)

    def squared(self, residuals: Residuals) -> Array:
        """Classically it is Pearson's, as in R's `glm`."""
        return residuals.deviance**2 if self.loss.is_robust else super().squared(residuals)

    def deviance(self, rows: Observed, link: Array) -> Array:
        return super().deviance(rows, link) * self.variance

    def normaliser(self, rows: Observed) -> Array:
        return backend(rows.y).xp.log(self.variance) + 2 * stirling_error(self.variance)

    @staticmethod
    def constant(y: np.ndarray) -> np.ndarray:
        """The part of -2 log likelihood that depends on y alone."""
        return np.log(2 * np.pi) + 2 * np.log(y)

    def tail(self, rows: Observed, link: np.ndarray, above: np.ndarray) -> np.ndarray:
        at = 1 / self.variance, rows.y * np.exp(-bounded(link)) / self.variance
        return np.where(above, gammaincc(*at), gammainc(*at))

    def quantile(self, chance: np.ndarray, link: np.ndarray, link_variance: np.ndarray) -> np.ndarray:
        variance = self.variance + link_variance * (1 + self.variance)
        return np.exp(link) * variance * gammaincinv(1 / variance, chance)

    def summary_line(self, labels: tuple) -> str:
        return f"; the standard deviation is {self.dispersion**0.5:.3g} of the mean"

    def _of_logs(self, logs: Array) -> Residuals:
        """Of y over its mean."""
        working = backend(logs).xp.expm1(bounded(logs))
        return Residuals(
            signed_root(2 * (working - logs) / self.variance, logs), working, self.variance + 0 * logs
        )
