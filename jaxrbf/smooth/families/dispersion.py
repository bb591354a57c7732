"""The dispersion model: the log of a row's noise is additive too, in each term's groups.

Far rows have a say only in pairs, one on each side of the fit. So a cluster of outliers has none.
"""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import ndtri

from jaxrbf.robust.losses import Tukey
from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.algebra.blocks import Basis
from jaxrbf.smooth.algebra.interpolation import Places
from jaxrbf.smooth.algebra.system import with_penalty
from jaxrbf.smooth.families.tails import attached
from jaxrbf.smooth.terms import Terms
from jaxrbf.smooth.terms.term import Axis, Density, Functions, Term
from jaxrbf.smooth.working import Batch, Working

_LOSS = Tukey(3.0)
_SLOPE = 1.35  # of the log of the mean loss in the log of the scale, at the normal
_PRIOR_ROWS = 4.0  # every group has so many more rows of typical noise
_LEVEL = 0.005  # the chance of taking constant noise for varying
_WIDEST = float(np.log(30))  # no row's noise is further than this from the typical one
_USUAL = 2.5  # standard deviations of the log of the noise
_NEGLIGIBLE = 0.04  # a spread of the log of the noise


def noise_sums(working: Working) -> Float[Array, "5 terms nodes"]:
    """The near rows, their loss and its square; and the far rows below the fit and above it.

    Rows that lack fit count for less, and for nothing once their inflation reaches the scale.
    """
    batch, estimate, u = working.batch, working.estimate, working.distance / working.deviation
    count = (
        batch.count * estimate.family.tells_scale(batch) * (1 - working.inflation / estimate.scale).clip(0, 1)
    )
    near, loss, places = count * attached(u, estimate.family.noise_ends), _LOSS.rho(u), batch.places[0]
    columns = near, near * loss, near * loss**2, (count - near) * (u < 0), (count - near) * (u > 0)
    return Places(places.nearest, places.fraction).sums(estimate.log_noise.shape[1], *columns)


def exceeds(chi_square: Array, df: Array, chance: float) -> Array:
    """Wilson and Hilferty's (1931) cube root makes a chi-square normal."""
    xp = backend(chi_square).xp
    return (xp.cbrt(chi_square / df) - 1 + 2 / (9 * df)) * xp.sqrt(4.5 * df) > -ndtri(chance)


class DispersionModel(NamedTuple):
    groups: Basis
    shares: Float[Array, "groups"]  # of the rows

    @classmethod
    def of(cls, terms: Terms, axes: Axis, density: Density, count: Float[Array, ""]) -> Self:
        def groups(term: Term, axis: Axis) -> Functions:
            functions = term.groups(axis)
            return functions, backend(count).xp.full(functions.shape[:2], _PRIOR_ROWS / count)

        basis = terms.basis(groups, axes)
        return cls(basis, basis.project(density))

    def tables(self, coefficients: Array, least: Float[Array, ""]) -> tuple[Array, Float[Array, "2"]]:
        """Each term's log noise, and the limits of their sum, since few rows are noisy on every count."""
        xp, logs = backend(coefficients).xp, self._centred(coefficients, self.shares)
        most = xp.maximum(logs.max(), _USUAL * xp.sqrt(self.shares @ logs**2 + 1e-30))
        return self.groups.table(logs), xp.stack([xp.minimum(least, 0), most]).clip(-_WIDEST, _WIDEST)

    def gradient(
        self, sums: Array, coefficients: Array, varies: Bool[Array, "terms"]
    ) -> Float[Array, "groups"]:
        (rows, loss, _), (_, mean, _) = self._by_group(sums)
        logs = backend(sums).xp.log((loss + _PRIOR_ROWS * mean) / (rows + _PRIOR_ROWS)) / _SLOPE
        misfit = self.shares * self._centred(logs, self.shares) * varies[self.groups.owner]
        return misfit - self.groups.penalty * coefficients

    def inverse(self, batch: Batch, varies: Bool[Array, "terms"]) -> Float[Array, "groups groups"]:
        """Of about minus the gradient's slope."""
        ops = backend(batch.mass)
        centred = self.groups.design(batch.places[0].within()) - self.shares[:, None]
        gram = ops.gram(centred * varies[self.groups.owner, None], batch.mass / batch.mass.sum())
        return ops.inverse(with_penalty(gram, self.groups.penalty))

    def test(self, sums: Array, coefficients: Array) -> Bool[Array, "terms"]:
        """Which terms' groups differ: by what the model has taken up already, and what it has left."""
        xp, ((rows, loss, _), (total, mean, square)) = backend(sums).xp, self._by_group(sums)
        level = loss / (rows + 1e-9) + _SLOPE * mean * coefficients
        between, groups = self.groups.by_term(xp.stack([rows * self._centred(level, rows) ** 2, rows > 0]))
        is_clear = exceeds(
            between / (square - mean**2 + 1e-30), xp.maximum(groups - 1, 1), _LEVEL / len(groups)
        )
        return is_clear & (between > (_NEGLIGIBLE * _SLOPE * mean) ** 2 * total)

    def _centred(self, values: Float[Array, "groups"], weight: Array) -> Float[Array, "groups"]:
        """Less the weighted mean over the same term's groups."""
        same = (self.groups.owner == self.groups.owner[:, None]) * weight
        return values - same @ values / (same.sum(axis=1) + 1e-30)

    def _by_group(self, sums: Array) -> tuple[Float[Array, "3 groups"], tuple[Array, Array, Array]]:
        """Each group's rows, loss and squared loss; and all the rows, with the means of the other two."""
        xp, grouped = backend(sums).xp, self.groups.project(sums)
        below, above = grouped[3:]
        pairs = xp.minimum(below, above) * (below + above > 0)  # a first far row makes none, nor a derivative
        grouped = grouped[:3] + 2 * pairs
        total, loss, square = grouped.sum(axis=1) / sums.shape[1] + 1e-9
        return grouped, (total, loss / total, square / total)
