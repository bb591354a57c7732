"""Noise that varies: its log is additive too, in each term's groups.

Far rows have a say only in pairs, one on each side of the fit. So a cluster of outliers has none.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import ndtri

from jaxrbf.robust.losses import Tukey
from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.sample import Sample, under
from jaxrbf.smooth.system import penalised_gram
from jaxrbf.smooth.tables import Basis, Places
from jaxrbf.smooth.tails import attached
from jaxrbf.smooth.terms import Terms
from jaxrbf.smooth.terms.term import Axis, Functions, Term

_TUNING = 3.0
_SLOPE = 1.35  # of the log of the mean loss in the log of the scale, at the normal
_PRIOR_ROWS = 4.0  # every group has so many more rows of typical noise
_LEVEL = 0.005  # the chance of taking constant noise for varying
_WIDEST = float(np.log(30))  # no row's noise is further than this from the typical one
_USUAL = 2.5  # standard deviations of the log of the noise
_TRIFLE = 0.04  # a spread of the log of the noise that does not matter


def noise_sums(
    places: Places, u: Float[Array, "rows"], count: Array, ends: Float[Array, "2"], nodes: int
) -> Float[Array, "5 terms nodes"]:
    """The rows within `ends`, their loss and its square; and the far rows below the fit and above it."""
    near, loss = count * attached(u, ends), Tukey(_TUNING).rho(u)
    columns = near, near * loss, near * loss**2, (count - near) * (u < 0), (count - near) * (u > 0)
    return Places(places.nearest, places.share).sums(nodes, *columns)


def exceeds(chi_square: Array, freedom: Array, chance: float) -> Array:
    """Wilson and Hilferty's cube root makes a chi-square normal."""
    xp = backend(chi_square).xp
    return (xp.cbrt(chi_square / freedom) - 1 + 2 / (9 * freedom)) * xp.sqrt(4.5 * freedom) > -ndtri(chance)


class Noise(NamedTuple):
    """The groups of all terms, under their present warps."""

    groups: Basis
    shares: Float[Array, "groups"]  # of the rows

    def centred(self, values: Float[Array, "groups"], weight: Array | None = None) -> Float[Array, "groups"]:
        """Less the weighted mean over the same term's groups, by default that over the rows."""
        same = (self.groups.owner == self.groups.owner[:, None]) * (self.shares if weight is None else weight)
        return values - same @ values / (same.sum(axis=1) + 1e-30)

    def limits(self, values: Float[Array, "groups"], least: Float[Array, ""]) -> Float[Array, "2"]:
        """Of a row's log noise. Few rows are noisy on every count, so there the sum is cut short."""
        xp = backend(values).xp
        most = xp.maximum(values.max(), _USUAL * xp.sqrt(self.shares @ values**2 + 1e-30))
        return xp.stack([xp.minimum(least, 0), most]).clip(-_WIDEST, _WIDEST)

    def solver(
        self, places: Places, mass: Array, varies: Bool[Array, "terms"]
    ) -> Float[Array, "groups groups"]:
        design = (self.groups.design(places.within()) - self.shares[:, None]) * varies[
            self.groups.owner, None
        ]
        return backend(mass).inverse(penalised_gram(design, mass / mass.sum(), self.groups.penalty))

    def gradient(
        self, sums: Array, coefficients: Array, varies: Bool[Array, "terms"]
    ) -> Float[Array, "groups"]:
        log = backend(sums).xp.log(self._levels(sums)[0]) / _SLOPE
        return (
            self.shares * self.centred(log) * varies[self.groups.owner] - self.groups.penalty * coefficients
        )

    def test(self, sums: Array, coefficients: Array) -> Bool[Array, "terms"]:
        """Which terms' groups differ: by what the noise has taken up already, and what it has left."""
        xp, terms = backend(sums).xp, sums.shape[1]
        _, (rows, loss, _), (total, mean, square) = self._levels(sums)
        level = loss / (rows + 1e-9) + _SLOPE * mean * coefficients
        parts = xp.stack([rows * self.centred(level, rows) ** 2, rows > 0])
        between, groups = parts @ (self.groups.owner[:, None] == np.arange(terms)).astype(parts.dtype)
        beyond = exceeds(between / (square - mean**2 + 1e-30), xp.maximum(groups - 1, 1), _LEVEL / terms)
        return beyond & (between > (_TRIFLE * _SLOPE * mean) ** 2 * total)

    def _levels(
        self, sums: Array
    ) -> tuple[Float[Array, "groups"], Float[Array, "3 groups"], tuple[Array, ...]]:
        """Each group's mean loss, shrunken; its rows, loss and squares; and all the rows with their means."""
        xp, grouped = backend(sums).xp, self.groups.project(sums)
        below, above = grouped[3:]
        pairs = xp.minimum(below, above) * (below + above > 0)  # a first far row makes none, nor a derivative
        grouped = grouped[:3] + 2 * pairs
        total, loss, square = grouped.sum(axis=1) / sums.shape[1] + 1e-9
        level = (grouped[1] + _PRIOR_ROWS * loss / total) / (grouped[0] + _PRIOR_ROWS)
        return level, grouped, (total, loss / total, square / total)


def noise_of(sample: Sample, terms: Terms, warp: Int[Array, "terms"]) -> Noise:
    def groups(term: Term, axis: Axis) -> Functions:
        functions = term.groups(axis)
        return functions, 0 * functions[..., 0] + _PRIOR_ROWS / sample.count

    basis = terms.basis(groups, under(sample.axes, warp))
    return Noise(basis, basis.project(under(sample.density, warp)))
