"""Noise that varies: its log is additive too, in each term's groups.

A group is judged by its quieter side, above or below the fit, so outliers on one side have no say.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import ndtri

from jaxrbf.robust.losses import TUKEY
from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.sample import Sample, under
from jaxrbf.smooth.system import penalised_gram
from jaxrbf.smooth.tables import Basis, Places
from jaxrbf.smooth.terms import Terms
from jaxrbf.smooth.terms.term import Axis, Functions, Term

_TUNING = 3.0
_SLOPE = 1.35  # of the log of the mean loss in the log of the scale, at the normal
_PRIOR_ROWS = 4.0  # every group has so many more rows of typical noise
_LEVEL = 0.005  # the chance of taking constant noise for varying
_QUIETER = 0.7  # the variance of the lesser of two equal normal variables, over that of one
_AGREEING = 1.75  # standard errors
_TRIFLE = 0.04  # a spread of the log of the noise that does not matter


def side_sums(
    places: Places, u: Float[Array, "rows"], count: Array, nodes: int
) -> Float[Array, "3 2 terms nodes"]:
    """The rows, their loss and its square, below and above. A row fades out where it changes sides."""
    size, loss = abs(u), TUKEY.rho(u, _TUNING)
    return places.tally(nodes, u > 0, 2, count * size / (size + 0.05), count * loss, count * loss**2)


class Noise(NamedTuple):
    """The groups of all terms, under their present warps."""

    groups: Basis
    shares: Float[Array, "groups"]  # of the rows

    def centred(self, values: Float[Array, "groups"], weight: Array | None = None) -> Float[Array, "groups"]:
        """Less the weighted mean over the same term's groups, by default that over the rows."""
        same = (self.groups.owner == self.groups.owner[:, None]) * (self.shares if weight is None else weight)
        return values - same @ values / (same.sum(axis=1) + 1e-30)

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
        log = backend(sums).xp.log(_quieter(*self._grouped(sums))[0]) / _SLOPE
        return (
            self.shares * self.centred(log) * varies[self.groups.owner] - self.groups.penalty * coefficients
        )

    def test(self, sums: Array) -> Bool[Array, "terms"]:
        """Which terms' groups differ, from residuals in the typical scale."""
        xp, terms = backend(sums).xp, sums.shape[2]
        grouped, whole = self._grouped(sums)
        level, rows, (total, mean, square) = _quieter(grouped, whole)
        variance = square - mean**2

        def agree(rows: Array, _: Array, squares: Array) -> Array:
            rows = rows + 1e-9
            return (squares[0] / rows[0] - squares[1] / rows[1]) ** 2 < _AGREEING**2 * variance * (
                1 / rows
            ).sum(axis=0)

        # Where nothing tells the sides apart, both are evidence.
        both, (all_rows, loss, _) = agree(*grouped) & agree(*whole), grouped.sum(axis=1)
        level, rows = xp.where(both, loss / (all_rows + 1e-9), level), xp.where(both, all_rows, rows)
        parts = xp.stack([rows * self.centred(level, rows) ** 2, rows > 0])
        between, groups = parts @ (self.groups.owner[:, None] == np.arange(terms)).astype(parts.dtype)
        freedom = xp.maximum(groups - 1, 1)
        ratio = between / freedom / (_QUIETER * variance + 1e-30)
        # Wilson and Hilferty's cube root makes a chi-square normal.
        deviate = (xp.cbrt(ratio) - 1 + 2 / (9 * freedom)) * xp.sqrt(4.5 * freedom)
        return (deviate > -ndtri(_LEVEL / terms)) & (between > (_TRIFLE * _SLOPE * mean) ** 2 * total)

    def _grouped(self, sums: Array) -> tuple[Float[Array, "3 2 groups"], Float[Array, "3 2"]]:
        grouped = self.groups.project(sums)
        return grouped, grouped @ (self.groups.owner == 0).astype(grouped.dtype) + 1e-9


def _quieter(grouped: Array, whole: Array) -> tuple[Array, Array, tuple[Array, ...]]:
    """Each group's mean loss on its quieter side, and the rows there. Then the same of all rows."""
    xp = backend(whole).xp
    total, loss, square = xp.where(
        whole[1, 0] / whole[0, 0] < whole[1, 1] / whole[0, 1], whole[:, 0], whole[:, 1]
    )
    below, above = (grouped[1] + _PRIOR_ROWS / 2 * loss / total) / (grouped[0] + _PRIOR_ROWS / 2)
    rows = xp.where(below < above, grouped[0, 0], grouped[0, 1])
    return xp.minimum(below, above), rows, (total, loss / total, square / total)


def noise_of(sample: Sample, terms: Terms, warp: Int[Array, "terms"]) -> Noise:
    def groups(term: Term, axis: Axis) -> Functions:
        functions = term.groups(axis)
        return functions, 0 * functions[..., 0] + _PRIOR_ROWS / sample.count

    basis = terms.basis(groups, under(sample.axes, warp))
    return Noise(basis, basis.project(under(sample.density, warp)))
