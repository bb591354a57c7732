"""A family and a kind of term that the package lacks, written as a user would."""

import numpy as np
from scipy.special import ndtr, ndtri

from jaxrbf.runtime.backends import backend
from jaxrbf.smooth.families.exponential import ExponentialFamily, bounded
from jaxrbf.smooth.families.moments import Residuals
from jaxrbf.smooth.terms.term import Term, even_grid


class Lognormal(ExponentialFamily):
    """The link is the log of the mean, and the dispersion the squared coefficient of variation."""

    takes = "amounts above 0"
    noise_may_vary = True

    @staticmethod
    def admits(y):
        return y > 0

    @property
    def variance_of_log(self):
        return backend(self.least).xp.log1p(self.dispersion + self.least**2)

    def residuals(self, rows, link):
        return self._of_logs(backend(link).xp.log(rows.y) - link)

    def outcomes(self):
        z = backend(self.least).xp.linspace(-7, 7, 128, dtype=self.least.dtype)[None]
        return self._of_logs(z * self.variance_of_log**0.5 - self.variance_of_log / 2), np.e ** (-(z**2) / 2)

    def squared(self, residuals):
        return residuals.deviance**2

    def normaliser(self, rows):
        return backend(rows.y).xp.log(self.variance_of_log)

    def tail(self, rows, link, above):
        z = self.residuals(rows, link).deviance
        return ndtr(np.where(above, -z, z))

    def quantile(self, chance, link, link_variance):
        variance = self.variance_of_log + link_variance
        return np.exp(link - self.variance_of_log / 2 + ndtri(chance) * variance**0.5)

    def summary_line(self, labels):
        return f"; the log has a standard deviation of {self.variance_of_log**0.5:.1f}"

    def _of_logs(self, logs):
        z = (logs + self.variance_of_log / 2) / self.variance_of_log**0.5
        return Residuals(z, backend(logs).xp.expm1(bounded(logs)), self.dispersion + self.least**2 + 0 * logs)


class Hinge(Term):
    """Two straight lines that meet in the middle of the covariate's range."""

    functions_needed = 2

    @classmethod
    def refusal(cls, text, column, transform, argument):
        return f"{text} takes no transform." if transform else ""

    @classmethod
    def effects(cls, fitted):
        low, high = fitted.nodes[[0, -1]]
        for name, start, end in (("left", low, (low + high) / 2), ("right", (low + high) / 2, high)):
            (rise,), (error,) = fitted.differences(np.array([end]), start)
            yield f"{name} slope", rise / (end - start), error / (end - start)

    def lay_out(self, column):
        grid = even_grid(self.nodes, column.least) + 0 * column.least
        return self.unwarped(column.least + (column.greatest - column.least) * grid, grid, column)

    def functions(self, axis, smoothness, density):
        z = axis.rank - 0.5
        return backend(z).xp.stack([z, abs(z) - 0.25], axis=1), 0 * density[:, :2]
