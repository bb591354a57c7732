"""Positive amounts, whose standard deviation is a fixed share of their mean. Its square is the dispersion."""

import numpy as np
from jaxtyping import Float
from scipy.special import gammainc, gammaincc, gammaincinv

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.families.family import Family, Judged, Observed, bounded, signed_root
from jaxrbf.smooth.families.negative_binomial import stirling_error

_POINTS = 128


class Gamma(Family):
    separates = False

    @property
    def variance(self) -> Float[Array, ""]:
        return self.dispersion + self.least**2

    def judge(self, rows: Observed, link: Array) -> Judged:
        return self._of_logs(backend(link).xp.log(rows.y) - link)

    def outcomes(self) -> tuple[Judged, Array]:
        xp, size = backend(self.least).xp, self.variance**0.5
        low, high = -6 * size - 18 * size**2, xp.log1p(6 * size + 16 * size**2)
        judged = self._of_logs(low + (high - low) * np.linspace(0, 1, _POINTS, dtype=size.dtype)[None])
        return judged, xp.exp(-(judged.deviate**2) / 2)

    def spread(self, judged: Judged, loss: str) -> Array:
        """Classically it is Pearson's, as in R's `glm`."""
        return super().spread(judged, loss) if loss == "squared" else judged.deviate**2

    def deviance(self, rows: Observed, link: Array) -> Array:
        return super().deviance(rows, link) * self.variance

    def cost(self, rows: Observed) -> Array:
        return backend(rows.y).xp.log(self.variance) + 2 * stirling_error(self.variance)

    @staticmethod
    def alone(y: np.ndarray) -> np.ndarray:
        """The part of -2 log likelihood that depends on y alone."""
        return np.log(2 * np.pi) + 2 * np.log(y)

    def tail(self, rows: Observed, link: np.ndarray, above: np.ndarray) -> np.ndarray:
        at = 1 / self.variance, rows.y * np.exp(-bounded(link)) / self.variance
        return np.where(above, gammaincc(*at), gammainc(*at))

    def quantile(self, chance: np.ndarray, link: np.ndarray, doubt: np.ndarray) -> np.ndarray:
        variance = self.variance + doubt * (1 + self.variance)
        return np.exp(link) * variance * gammaincinv(1 / variance, chance)

    def _of_logs(self, logs: Array) -> Judged:
        """Of y over its mean."""
        working = backend(logs).xp.expm1(bounded(logs))
        return Judged(
            signed_root(2 * (working - logs) / self.variance, logs), working, self.variance + 0 * logs
        )
