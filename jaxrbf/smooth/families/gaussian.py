"""A response that is the terms' sum plus an error, which is about normal unless the row is an outlier."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float

from jaxrbf.problem import Rows
from jaxrbf.robust.losses import Loss
from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.algebra.blocks import Basis
from jaxrbf.smooth.distribution import Distribution
from jaxrbf.smooth.families.family import CORE_ENDS, Family, Units
from jaxrbf.smooth.families.scale import core_step, core_terms, floor_step, floor_terms
from jaxrbf.smooth.families.scale_floor import choose_floor
from jaxrbf.smooth.families.tails import attached, histogram
from jaxrbf.smooth.terms.cosines import cutoff
from jaxrbf.smooth.terms.term import Roughening
from jaxrbf.smooth.working import Batch, Estimate, Noise, Working

TIED = (0.3, 0.9)  # a value of y with a share in this range is a floor or a code, and no guide to the scale
# No row counts as much quieter than this share of the typical variance. Otherwise a fit that is not quite
# right passes through its quietest rows, and makes them quieter still.
_QUIETEST = 0.25
_WIDEST_SPAN = 0.6  # of the curves behind a band


class _GaussianFields(NamedTuple):
    """In standard units. Only the fit needs more than the loss."""

    loss: Loss
    least: Any = 0.0
    step: Any = 0.0  # the least gap between two values of y
    tied: Any = np.inf  # a value of y that has no say in the scale
    floor_tuning: Any = 0.0  # of the M-scale that is the scale's floor, or 0 for none
    floor_ends: Any = CORE_ENDS  # the rows within these count for that
    noise_ends: Any = CORE_ENDS


class Gaussian(_GaussianFields, Family):
    noise_may_vary = True
    roughening = Roughening(1 / 0.7, 0.0, tuple(cutoff(degree, _WIDEST_SPAN) for degree in (1, 1, 2, 3)))

    @staticmethod
    def mean_curvature(loss: Loss) -> Any:
        return loss.mean_curvature()

    @classmethod
    def for_response(
        cls, loss: Loss, rows: Rows, y: Array, column: Distribution, offset: Any
    ) -> tuple[Units, Self]:
        """The centre is the median. The spread is the shortest range of half the rows that is not 0."""
        xp, quantiles, info = backend(y).xp, column.quantiles, np.finfo(y.dtype)
        ordered, half = xp.concatenate([column.least, quantiles, column.greatest]), len(quantiles) // 2
        ranges = ordered[half:] - ordered[:-half]
        shortest = xp.where(ranges > 0, ranges, xp.inf).min()
        centre, spread = quantiles[half], xp.where(shortest < xp.inf, shortest, 1)
        limit = xp.full_like(spread, info.eps**-0.6 if loss.is_robust else info.max**0.5 / 1e6)
        step, ends = column.step[0] / spread, xp.asarray(CORE_ENDS, y.dtype)
        least = xp.maximum(loss.is_robust * _lattice_noise(column) / spread, info.eps**0.6)
        tied = (_tied_value(y, rows.count, column) - centre) / spread
        return Units(centre, spread, limit), cls(loss, least, step, tied, xp.zeros_like(step), ends, ends)

    def tells_scale(self, batch: Batch) -> Any:
        return batch.y != self.tied

    def tuned(self, tuning: Float[Array, ""]) -> Self:
        return self._replace(loss=type(self.loss)(tuning))

    def working(self, batch: Batch, estimate: Estimate, fitted: Array, noise: Noise) -> Working:
        residual, deviation = batch.y - fitted, noise.scale * noise.factor
        u, information = residual / (deviation + noise.inflation), batch.mass * _precision(noise.factor)
        parts = residual, residual, deviation, noise.inflation, u, information, self.loss.weight(u)
        return _GaussianWorking(batch, estimate, fitted, *parts)

    def scale_sums(self, working: Working) -> tuple:
        ops, u = backend(working.fitted), working.residual / working.deviation
        mass = working.batch.mass * self.tells_scale(working.batch)
        core = ops.sums(*core_terms(u, mass, self.loss.is_robust))
        return core, ops.cond(
            self.loss.is_robust and self.floor_tuning > 0,
            lambda: ops.sums(*floor_terms(u, mass * attached(u, self.floor_ends), self.floor_tuning.clip(1))),
            lambda: (0 * core[0],) * 2,
        )

    def scale_step(self, sums: tuple, df_per_row: Array, scale: Array) -> Float[Array, ""]:
        xp, (core, floor) = backend(scale).xp, sums
        step = core_step(core, df_per_row, self.loss.is_robust)
        step = xp.where(self.floor_tuning > 0, xp.maximum(step, floor_step(floor, self.floor_tuning)), step)
        return xp.maximum(step, xp.log(self.least / scale))

    def choice_sums(self, working: Working) -> Any:
        count = working.batch.count * self.tells_scale(working.batch)
        return histogram(working.standardised, count) if self.loss.is_robust else ()

    def with_choices(
        self, sums: Any, working: Working, groups: Basis, df_per_row: Array, has_rejected: Array
    ) -> Self:
        tuning, floor_ends, noise_ends = backend(df_per_row).cond(
            self.loss.is_robust and has_rejected,
            lambda: choose_floor(sums, working, groups, self.floor_tuning, self.noise_ends),
            lambda: (self.floor_tuning, self.floor_ends, self.noise_ends),
        )
        return self._replace(floor_tuning=tuning, floor_ends=floor_ends, noise_ends=noise_ends)

    def has_settled(self, before: Self) -> Any:
        return self.floor_tuning == before.floor_tuning

    def deviation(self, link: Array, noise: Noise) -> Array:
        return noise.total

    def interval(self, link: np.ndarray, noise: Noise, error: np.ndarray, deviates: np.ndarray) -> np.ndarray:
        return link[:, None] + np.hypot(noise.total, error)[:, None] * deviates


@dataclass(frozen=True)
class _GaussianWorking(Working):
    @property
    def variance_ratio(self) -> Array:
        factor = self.deviation / self.estimate.scale
        return factor**2 * _precision(factor)


def _precision(factor: Array) -> Array:
    """Of a row whose noise is this many times the typical one."""
    return (1 + _QUIETEST) / (factor**2 + _QUIETEST)


def _tied_value(y: Array, count: Array, column: Distribution) -> Float[Array, ""]:
    """Or infinity if there is none. The scale would collapse on it."""
    quantiles = column.quantiles
    commonest = quantiles[(quantiles == quantiles[:, None]).sum(axis=1).argmax()]
    share = count @ (y == commonest) / column.count[0]
    return backend(y).xp.where((share > TIED[0]) & (share < TIED[1]), commonest, np.inf)


def _lattice_noise(column: Distribution) -> Float[Array, ""]:
    """Rounding is noise of about this size, though a flexible curve could hide it from most rows.

    Two values are no lattice: one may be the outliers.
    """
    return (column.distinct[0] > 2) * column.step[0] / 3
