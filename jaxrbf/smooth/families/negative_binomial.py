"""Counts with variance mean + dispersion x mean^2."""

from importlib import import_module
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.special import betainc

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.families.exponential import ExponentialFamily, LinkWorking, Observed, bounded, signed_root
from jaxrbf.smooth.families.moments import LINKS, Residuals

_RARE = 0.02  # a smaller mean counts as this one, so that no single event is rejected
_SEARCHED = (-30.0, 18.0)  # links
_WHOLE, _POINTS = 12, 32  # the quadrature sums over so many counts, and integrates beyond them


class NegativeBinomial(ExponentialFamily):
    takes = "whole numbers from 0 up"
    is_discrete = True
    step = 1.0
    links = len(LINKS)

    @staticmethod
    def admits(y: Array) -> Array:
        return y >= 0

    @classmethod
    def refused(cls, y: np.ndarray, is_weighted: bool) -> tuple[np.ndarray, str]:
        return ~cls.admits(y) | (y != np.round(y)), cls.takes

    @staticmethod
    def linked(y: Array, trials: Any) -> Array:
        return backend(y).xp.log(y + 0.5)

    @staticmethod
    def least_noise(link: Array, trials: Array) -> Array:
        return backend(link).xp.exp(-link / 2)

    @property
    def alpha(self) -> Float[Array, ""]:
        """The dispersion, or so little that it makes no difference from Poisson's."""
        return self.dispersion + 1e-12 / (1 + self.least**-2)

    def residuals(self, rows: Observed, link: Array) -> Residuals:
        xp = backend(link).xp
        mean, y = xp.exp(bounded(link)), xp.minimum(rows.y, np.finfo(link.dtype).max ** 0.25)
        floored = xp.maximum(mean, _RARE)
        deviance = signed_root(self._deviance(y, floored), y - floored)
        return Residuals(deviance, y / mean - 1, self.dispersion + 1 / mean)

    def outcomes(self) -> tuple[Residuals, Array]:
        xp, dtype = backend(self.least).xp, self.least.dtype
        link, whole = LINKS.astype(dtype)[:, None], np.arange(_WHOLE, dtype=dtype)
        mean, link = np.exp(link), xp.asarray(link)
        size = xp.sqrt(self.dispersion + 1 / mean)
        low = xp.maximum(mean * xp.maximum(1 - 2 * size, 0) ** 3, _WHOLE - 0.5)
        span = xp.log(xp.maximum(mean * (1 + 6 * size + 16 * size**2), 1.5 * _WHOLE) / low)
        beyond = low * xp.exp(span * ((np.arange(_POINTS, dtype=dtype) + 0.5) / _POINTS))
        y = xp.concatenate([whole + 0 * low, beyond], axis=1)
        widths = xp.concatenate([1 + 0 * y[:, :_WHOLE], beyond * span / _POINTS], axis=1)
        residuals = self.residuals(Observed(y, 0, None), link)
        deviance = xp.where(mean < _RARE, self._deviance(y, mean), residuals.deviance**2)
        return residuals, widths * self._chance(y, deviance)

    def squared(self, residuals: Residuals) -> Array:
        """Less what the skew makes it share with the residual itself."""
        return (
            residuals.working
            * (residuals.working - residuals.variance - self.dispersion)
            / residuals.variance
        )

    def deviance(self, rows: Observed, link: Array) -> Array:
        return self._deviance(rows.y, self.mean(bounded(link)))

    def normaliser(self, rows: Observed) -> Array:
        xp, grown = backend(rows.y).xp, self.alpha * rows.y
        return xp.log1p(grown) + 2 * (stirling_error(self.alpha) - stirling_error(self.alpha / (1 + grown)))

    @staticmethod
    def constant(y: Array) -> Array:
        """The part of -2 log likelihood that depends on y alone."""
        xp = backend(y).xp
        some = xp.maximum(y, 1)
        return xp.where(y > 0, xp.log(2 * np.pi * some) + 2 * stirling_error(1 / some), 0)

    def dispersion_terms(self, working: LinkWorking, residuals: Residuals) -> tuple[Array, Array, Array]:
        """Classically it is the likelihood's score, which near Poisson's is the other, with less rounding."""
        seen, expected, slope = super().dispersion_terms(working, residuals)
        if self.loss.is_robust:
            return seen, expected, slope
        y = working.batch.observed.y
        ops, least = backend(y), np.finfo(y.dtype).eps ** 0.3
        xp, size = ops.xp, 1 / ops.xp.maximum(self.dispersion, least)
        ratio = self.dispersion / residuals.variance  # the mean over itself plus `size`
        score = (
            ops.digamma(y + size)
            - ops.digamma(size)
            + xp.log(xp.maximum(1 - ratio, 1e-30))
            - ratio * residuals.working
        )
        exact = expected - 2 * size**2 * score
        return xp.where(self.dispersion > least, exact, seen), expected, slope / (1 + self.dispersion * ratio)

    @property
    def has_known_variance(self) -> bool:
        return not self.loss.is_robust

    @property
    def variance_text(self) -> str:
        return f"the variance is mean + {self.dispersion:.3g} mean^2"

    def summary_line(self, labels: tuple) -> str:
        return f"; {self.variance_text}"

    def tail(self, rows: Observed, link: np.ndarray, above: np.ndarray) -> np.ndarray:
        y, mean = np.minimum(rows.y, 1e15), np.exp(bounded(link))
        size, ratio = self._shape(mean, self.dispersion)
        up_to = betainc(
            np.where(above, y, size), np.where(above, size, y + 1), np.where(above, ratio, 1 - ratio)
        )
        return np.maximum(up_to - self._chance(y, self._deviance(y, mean)) / 2, up_to / 2)

    def quantile(self, chance: np.ndarray, link: np.ndarray, link_variance: np.ndarray) -> np.ndarray:
        """SciPy's search can abort the process on extreme means, so those are scaled down to it."""
        mean = np.exp(np.nan_to_num(link).clip(*_SEARCHED))
        size, ratio = self._shape(
            mean, self.dispersion + np.nan_to_num(link_variance) * (1 + self.dispersion)
        )
        counts = import_module("scipy.stats").nbinom.ppf(chance, size, 1 - np.maximum(ratio, 1e-15))
        return np.round(counts * np.exp(np.maximum(link - _SEARCHED[1], 0)))

    @staticmethod
    def _shape(mean: np.ndarray, dispersion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        size = 1 / np.maximum(dispersion, 1e-6 / np.maximum(mean, 1))
        return size, mean / (mean + size)

    def _chance(self, y: Array, deviance: Array) -> Array:
        """In the saddlepoint form, which has no large terms to cancel."""
        return backend(y).xp.exp(-(deviance + self.constant(y) + self.normaliser(Observed(y, 0, None))) / 2)

    def _deviance(self, y: Array, mean: Array) -> Array:
        xp, alpha, least = backend(y).xp, self.alpha, np.finfo(y.dtype).eps - 1
        first = xp.log1p(xp.maximum((y - mean) / (mean * (1 + alpha * y)), least))
        return 2 * (y * first - xp.log1p(xp.maximum(alpha * (y - mean) / (1 + alpha * mean), least)) / alpha)


def stirling_error(inverse: Array) -> Array:
    """log(x!) less Stirling's formula, given 1 / x: its series at x + 1, and one step back."""
    next_inverse = inverse / (1 + inverse)
    step = (1 / inverse + 0.5) * backend(inverse).xp.log1p(inverse) - 1
    return next_inverse * (1 / 12 - next_inverse**2 / 420) + step
