"""The families of generalised linear models, made robust. The answers here are those of a log link.

A subclass gives `admits`, `residuals`, `outcomes`, `normaliser`, `tail` and `quantile`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import ndtr

from jaxrbf.problem import Rows
from jaxrbf.robust.losses import Huber, Loss
from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.algebra.blocks import Basis
from jaxrbf.smooth.distribution import Distribution
from jaxrbf.smooth.families.family import Family, Units
from jaxrbf.smooth.families.moments import DISPERSION_LOSS, Moments, Residuals, moments_at, tabulate
from jaxrbf.smooth.terms.term import Roughening
from jaxrbf.smooth.working import Batch, Estimate, Noise, WeighedRows, Working

# The prior of the links about the typical one, which keeps every estimate finite.
_WEAK_PRIOR, _VAGUE_PRIOR, _FADES = 1e2, 1e7, 20.0  # variances; and the distance beyond which it fades
_RIDGE = 0.01  # of that prior, on each function, for what no row settles, as with more functions than rows
_FURTHEST = 12.0  # that the link of a row of count 0 lies below its response, or its terms would overflow
_LONGEST = 1.5  # step of a row's link
_MOST_DISPERSION = 100.0
_DISPERSED = 2.5  # standard errors
_MOST_LINK_VARIANCE = 4.0  # in an interval: with more, a mean that is kept would lower the upper limit


class Observed(NamedTuple):
    y: Float[Array, "rows"]
    offset: Float[Array, "rows"]  # the link is this plus the terms
    trials: Any  # None, unless y is a share


class _ExponentialFields(NamedTuple):
    """The scale is the root of least^2 + dispersion."""

    loss: Loss
    least: Float[Array, ""]  # a typical row's noise on the link's scale, with no dispersion
    trials: Float[Array, ""]  # of a typical row
    prior_precision: Float[Array, ""]  # each row's part of it
    least_chance: Float[Array, ""]  # a chance that no row should have; 0 once the fit is over
    is_labels: Bool[Array, ""]
    is_dispersed: Bool[Array, ""]  # the dispersion is being estimated
    dispersion: Float[Array, ""]  # the variance that it adds on the link's scale
    flips: Float[Array, ""]
    flip_order: Float[Array, ""]  # k, as in flips.py
    moments: Float[Array, "5 links"]


class ExponentialFamily(_ExponentialFields, Family):
    link_name = "log"
    levels_off = True
    most_steps = 12  # since the information moves with the fit
    far_step = 0.2
    roughening = Roughening(1.0, 0.25, (3.0, 2.5, 1.0, 1.0))  # such rows say little even of the first cosines
    stored: ClassVar = {name: name for name in ("least", "trials", "dispersion", "flips", "moments")} | {
        "nudge": "prior_precision",
        "absurd": "least_chance",
        "binary": "is_labels",
        "free": "is_dispersed",
        "order": "flip_order",
    }
    tests_dispersion: ClassVar[bool] = False  # it has none unless the rows show one
    links: ClassVar[int] = 1  # at which its moments are tabulated: 1 if they are the same at all, or `LINKS`

    # The distribution.

    def residuals(self, rows: Observed, link: Float[Array, "*moves rows"]) -> Residuals:
        raise NotImplementedError

    def outcomes(self) -> tuple[Residuals, Float[Array, "links points"]]:
        """A quadrature over the response at each link: its points, and their weights."""
        raise NotImplementedError

    def normaliser(self, rows: Observed) -> Array:
        """-2 log likelihood, less the deviance and what depends on y alone."""
        raise NotImplementedError

    def tail(self, rows: Observed, link: np.ndarray, above: np.ndarray) -> np.ndarray:
        """The chance that a good row lies beyond y on this side, with half of that of y itself. In NumPy."""
        raise NotImplementedError

    def quantile(self, chance: np.ndarray, link: np.ndarray, link_variance: np.ndarray) -> np.ndarray:
        """Of a good row whose link is uncertain. In NumPy."""
        raise NotImplementedError

    @staticmethod
    def linked(y: Array, trials: Any) -> Array:
        return backend(y).xp.log(y)

    @staticmethod
    def mean(link: Array) -> Array:
        return backend(link).xp.exp(link)

    @staticmethod
    def least_noise(link: Array, trials: Array) -> Array:
        return 0 * link + np.finfo(link.dtype).eps ** 0.6

    def squared(self, residuals: Residuals) -> Array:
        """q, a square whose mean rises with the dispersion."""
        return residuals.working**2 / residuals.variance

    def deviance(self, rows: Observed, link: Array) -> Array:
        """As R's `glm` has it."""
        return self.residuals(rows, link).deviance ** 2

    def weight(self, u: Array, residuals: Residuals) -> Array:
        """Huber's loss bounds a row's influence only if it reads the Pearson residual.

        Its corner is rounded, or else the moments would have corners between their links.
        """
        if isinstance(self.loss, Huber):
            return (1 + residuals.working**2 / (residuals.variance * self.loss.tuning**2)) ** -0.5
        return self.loss.weight(u)

    def step_limit(self, link: Array, change: Array, used: Array) -> Float[Array, ""]:
        """A mean far below the typical one may leap."""
        xp, typical = backend(link).xp, (link * used).sum() / used.sum()
        return _LONGEST / xp.maximum(((link + change - xp.maximum(link, typical)) * used).max(), _LONGEST)

    # The parameters.

    @classmethod
    def for_response(
        cls, loss: Loss, rows: Rows, y: Array, column: Distribution, offset: Any
    ) -> tuple[Units, Self]:
        """A link keeps its units. Its centre is the median's, or for labels that of their mean."""
        xp, count, median = backend(y).xp, rows.count.sum(), column.quantiles[len(column.quantiles) // 2]
        one, offset = xp.ones_like(count), (rows.count * offset).sum() / count
        trials, is_labels, link = one, xp.asarray(False), median + offset
        if cls.has_trials:
            trials = xp.exp(rows.count @ xp.log(rows.trials) / count)
            is_labels = (rows.count * (rows.trials != 1)).sum() == 0
            link = xp.where(is_labels, cls.linked(rows.count @ rows.y / count, 1e6), link)
        if cls.is_discrete:  # it is the prior's centre, which has no derivative
            link = xp.round(4 * link) / 4
        units = Units(link - offset, one, one * np.finfo(y.dtype).eps ** -0.6)
        return units, cls.typical(loss, link, trials, is_labels)

    @classmethod
    def typical(cls, loss: Loss, link: Array, trials: Array, is_labels: Array) -> Self:
        """For a typical row's link and trials, with no dispersion yet."""
        xp, zero, least = backend(link).xp, 0 * link, cls.least_noise(link, trials)
        moments = xp.tile(xp.asarray([0, 1, 1, 1, 1], link.dtype)[:, None], (1, cls.links))
        return cls(loss, least, trials, zero, zero, is_labels, ~is_labels, zero, zero, 1 + zero, moments)

    def observed(self, rows: Rows, offset: Any) -> Observed:
        return Observed(rows.y, offset + backend(rows.y).xp.zeros_like(rows.y), rows.trials)

    def for_observations(self, count: Float[Array, ""]) -> Self:
        variance = _WEAK_PRIOR if self.loss.is_robust and self.is_discrete else _VAGUE_PRIOR
        return self._replace(prior_precision=1 / (variance * count), least_chance=0.01 / count)

    @property
    def ridge(self) -> Float[Array, ""]:
        return _RIDGE * self.prior_precision

    def at(self, scale: Float[Array, ""], is_exact: Any) -> Self:
        ops = backend(scale)
        new = self._replace(dispersion=ops.xp.maximum(scale**2 - self.least**2, 0) * self.is_dispersed)
        if not self.loss.is_robust or is_exact is False:
            return new
        is_stale = is_exact & ((new.dispersion > 0) | (self.dispersion > 0))
        return new._replace(moments=ops.cond(is_stale, new.tabulated, lambda: self.moments))

    def tuned(self, tuning: Float[Array, ""]) -> Self:
        new = self._replace(loss=type(self.loss)(tuning))
        return new._replace(moments=new.tabulated()) if self.loss.is_robust else new

    def at_rows(self, factor: Float[Array, "rows"]) -> Self:
        """With each row's dispersion, given the dispersion model's factor. The moments stay typical."""
        return self._replace(dispersion=self.dispersion * factor**2) if self.noise_may_vary else self

    def for_terms(self) -> Self:
        """As the terms' equations see it. A classical fit ignores overdispersion."""
        is_ignored = self.tests_dispersion and not self.loss.is_robust
        return self._replace(dispersion=0 * self.dispersion) if is_ignored else self

    def finished(self, rows: Callable[[], WeighedRows]) -> Self:
        return self._replace(least_chance=0 * self.least_chance)

    # The terms' equations.

    def working(self, batch: Batch, estimate: Estimate, fitted: Array, noise: Noise) -> "LinkWorking":
        xp, at_rows = backend(fitted).xp, self.at_rows(noise.factor)
        bounded_fit = xp.where(batch.count > 0, fitted, xp.maximum(fitted, batch.y - _FURTHEST))
        link = bounded_fit + batch.observed.offset
        residuals, moments = (
            at_rows.for_terms().residuals(batch.observed, link),
            moments_at(self.moments, link),
        )
        (deviance, working, variance), deviation = residuals, xp.sqrt(residuals.variance)
        u = deviance / (1 + noise.inflation / deviation)
        weight = self.weight(u, residuals)
        precision = moments.efficiency / variance
        prior = self.prior(fitted)
        unbiased = moments.gain * (working - moments.shift * variance / (1 + variance))
        score = precision * unbiased - prior * fitted
        precision += prior + self._damping(weight * working, weight * score, fitted)
        information = batch.mass * noise.scale**2 * precision
        parts = score / precision, deviance * deviation, deviation, noise.inflation, u, information, weight
        return LinkWorking(batch, estimate, fitted, *parts, at_rows, link, residuals, moments)

    def prior(self, fitted: Float[Array, "rows"]) -> Float[Array, "rows"]:
        """Each row's precision toward the typical link. It fades, so that no far row has much influence."""
        return self.prior_precision / backend(fitted).xp.sqrt(1 + (fitted / _FADES).clip(-1e15, 1e15) ** 2)

    def tabulated(self) -> Float[Array, "5 links"]:
        residuals, chance = self.outcomes()
        return tabulate(
            residuals, chance, self.weight(residuals.deviance, residuals), self.squared(residuals)
        )

    def _damping(self, working: Array, score: Array, fitted: Array) -> Array:
        """More curvature for a row that the fit makes all but impossible, which would throw a step."""
        ops, times = backend(score), abs(working) * self.least_chance
        return ops.cond(
            times.max() > 1,
            lambda: abs(score) / (4 + abs(fitted)) * (times - 1).clip(0, 1),
            lambda: 0 * score,
        )

    # The dispersion's equation.

    def dispersion_terms(self, working: "LinkWorking", residuals: Residuals) -> tuple[Array, Array, Array]:
        """Each row's part of the equation, as seen and as expected, and of its slope."""
        robustness = DISPERSION_LOSS.weight(residuals.deviance) if self.loss.is_robust else 1
        weight = robustness / residuals.variance
        slope = weight / residuals.variance * working.moments.slope
        return weight * self.squared(residuals), weight * working.moments.usual, slope

    def scale_sums(self, working: "LinkWorking") -> tuple[Array, ...]:
        return working.dispersion_sums(self.is_dispersed)

    def scale_step(self, sums: tuple[Array, ...], df_per_row: Array, scale: Array) -> Float[Array, ""]:
        dispersion = self._next_dispersion(sums, df_per_row).clip(0, _MOST_DISPERSION) * self.is_dispersed
        return backend(scale).xp.log(((self.least**2 + dispersion) / scale**2).clip(0.1, 8)) / 2

    def choice_sums(self, working: "LinkWorking") -> tuple[Array, ...]:
        return working.dispersion_sums(~self.is_labels) if self.tests_dispersion else ()

    def with_choices(
        self, sums: Any, working: Any, groups: Basis, df_per_row: Array, has_rejected: Array
    ) -> Self:
        """The test for overdispersion. Until the outliers are rejected, misfit passes for dispersion."""
        if not self.tests_dispersion:
            return self
        error = backend(df_per_row).xp.sqrt(sums[3])
        is_clear = self._next_dispersion(sums, df_per_row) * sums[2] > _DISPERSED * error
        return self._replace(is_dispersed=~self.is_labels & (is_clear | ~has_rejected))

    def _next_dispersion(self, sums: tuple[Array, ...], df_per_row: Array) -> Float[Array, ""]:
        seen, expected, slope = sums[0], (1 - df_per_row) * sums[1], (1 - df_per_row) * sums[2]
        # The slope is 0 with no dispersion, where a tiny stand-in would spoil derivatives.
        return self.dispersion + (seen - expected) / (slope + (slope == 0))

    # The fitted model.

    def unit(self, scale: Any) -> float:
        return 1.0

    @property
    def allows_autocorrelation(self) -> bool:
        """A classical fit has the tests of a classical GLM."""
        return self.loss.is_robust

    def predicted(self, link: np.ndarray) -> np.ndarray:
        return self.mean(bounded(link)) * (link != -np.inf)

    def reported_dispersion(self, scale: Any) -> Any:
        return self.dispersion

    def deviation(self, link: Array, noise: Noise) -> Array:
        finite, family = bounded(link), self.at_rows(noise.factor)
        variance = family.residuals(Observed(self.mean(finite), 0, self.trials), finite).variance
        return self.mean_slope(finite) * variance**0.5 * (link != -np.inf)

    def mean_slope(self, link: Array) -> Array:
        return self.mean(link)

    def interval(self, link: np.ndarray, noise: Noise, error: np.ndarray, deviates: np.ndarray) -> np.ndarray:
        chances, variance = ndtr(deviates).clip(1e-15, 1 - 1e-15), (error**2).clip(0, _MOST_LINK_VARIANCE)
        family = self.at_rows(noise.factor[:, None])
        return family.quantile(chances, bounded(link)[:, None], variance[:, None])

    def allowing_for(self, how: str) -> str:
        """The summary's words on overdispersion."""
        if self.loss.is_robust:
            return f"; overdispersed: {how}, and the fit allows for that"
        return f"; overdispersed: {how}, and intervals and outliers allow for that, but not the bands"


@dataclass(frozen=True)
class LinkWorking(Working):
    """The residual is corrected for the weights' bias, and holds the prior."""

    family: ExponentialFamily  # with each row's dispersion
    link: Array
    residuals: Residuals
    moments: Moments

    @property
    def psi(self) -> Array:
        return self.weight * self.residual / self.deviation

    @property
    def curvature(self) -> Array:
        """Its mean, shared out by the weights."""
        return self.weight

    @property
    def efficiency(self) -> Array:
        return self.moments.efficiency

    def restandardised(self, u: Array) -> Self:
        return replace(self, standardised=u, weight=self.family.weight(u, self.residuals))

    def standardised_after(self, moves: Float[Array, "moves rows"]) -> Float[Array, "moves rows"]:
        residuals = self.family.for_terms().residuals(self.batch.observed, self.link + moves)
        return residuals.deviance / (1 + self.inflation / self.deviation)

    def step_limit(self, change: Float[Array, "rows"]) -> Float[Array, ""]:
        return self.family.step_limit(self.link, change, self.batch.count > 0)

    def dispersion_sums(self, are_needed: Array) -> tuple[Array, ...]:
        """Of `dispersion_terms`, and the variance of the equation. Rows that lack fit have no say."""
        ops, family, mass = backend(self.link), self.family, self.batch.mass * (self.inflation == 0)

        def sums() -> tuple[Array, ...]:
            is_same = family.for_terms() is family
            residuals = self.residuals if is_same else family.residuals(self.batch.observed, self.link)
            seen, expected, slope = family.dispersion_terms(self, residuals)
            excess = seen - expected  # weighted before it is squared, since a row of no mass may be wild
            return ops.sums(mass * seen, mass * expected, mass * slope, mass * excess * excess)

        return ops.cond(are_needed, sums, lambda: (ops.xp.zeros((), self.link.dtype),) * 4)


def bounded(link: Array) -> Array:
    """Within what keeps the square of a mean, and of its inverse, finite."""
    most = float(np.log(np.finfo(link.dtype).max)) / 2.5
    return link.clip(-most, most)


def signed_root(square: Array, side: Array) -> Array:
    """With a finite derivative at 0."""
    xp = backend(square).xp
    return xp.copysign(xp.sqrt(xp.maximum(square, 1e-30)), side)
