"""What the solver may ask of a family. The answers here are those of one with a log link.

A row is weighed by its deviance residual. That trims a skewed response unevenly, so the weighted residual's
mean under the model is taken off, and the fit estimates the mean.
"""

from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float

from jaxrbf.robust.losses import LOSSES, Tukey
from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.tables import Places, class_of

LOGS = np.linspace(-9, 13, 45)  # of the means at which moments are tabulated
# Of the links about the typical one, to keep every estimate finite: under a robust loss, and the classical.
_PRIOR_VARIANCE, _FADES = (1e2, 1e7), 20.0
_LONGEST = 1.5  # step of a row's link
_CORE = 3.5  # Tukey's constant, in the dispersion's equation
_MOST_DISPERSION = 100.0
_DISPERSED = 2.5  # standard errors


class Observed(NamedTuple):
    y: Float[Array, "rows"]
    offset: Float[Array, "rows"]  # the link is this plus the terms
    trials: Any  # None, unless y is a share


class Judged(NamedTuple):
    deviate: Float[Array, "rows"]  # the deviance residual
    working: Float[Array, "rows"]  # (y - mean) / (d mean / d link)
    variance: Float[Array, "rows"]  # of that


class Moments(NamedTuple):
    """With r the Pearson residual, w the weight, psi = w (r - E[w r] / E[w]), and q as in `Family.spread`."""

    shift: Array  # of the working residual, in units of v / (1 + v) where v is its variance
    gain: Array  # E[w] / E[psi r]
    share: Array  # of the information that the weights leave, over E[w]
    usual: Array  # the weighted mean of q
    slope: Array  # of the weighted q in the relative variance, over E[w]


class Parameters(NamedTuple):
    least: Float[Array, ""]  # a typical row's noise on the link's scale, with no dispersion
    trials: Float[Array, ""]  # of a typical row
    nudge: Float[Array, ""]  # each row's part of the prior's precision
    absurd: Float[Array, ""]  # a chance that no row should have; 0 once the fit is over
    binary: Bool[Array, ""]  # every row is one label
    free: Bool[Array, ""]  # the dispersion is being estimated
    dispersion: Float[Array, ""]  # the variance that it adds on the link's scale
    flips: Float[Array, ""]  # the chance that an otherwise certain label is wrong, judged after the fit
    order: Float[Array, ""]  # k, as in `flips`
    moments: Float[Array, "5 nodes"]


class Family(Parameters):
    tested: ClassVar[bool] = False  # it has no dispersion unless the rows show one
    step: ClassVar[float] = 0.0  # of its lattice
    levels_off: ClassVar[bool] = True  # beyond the good rows its curves do, or else the mean would explode
    separates: ClassVar[bool] = True  # its likelihood may be greatest at an infinite link
    nodes: ClassVar[int] = 1  # of its moments

    @staticmethod
    def linked(y: Array, trials: Any) -> Array:
        """About the link at which y is the mean."""
        return backend(y).xp.log(y)

    @staticmethod
    def mean(link: Array) -> Array:
        return backend(link).xp.exp(link)

    @staticmethod
    def least_noise(link: Array, trials: Array) -> Array:
        return 0 * link + np.finfo(link.dtype).eps ** 0.6

    @classmethod
    def centre(cls, median: Array, mean: Array, binary: Array) -> Array:
        """A first link, given the median of `linked` and the mean of y."""
        return median

    @classmethod
    def first(cls, link: Array, trials: Array, count: Array, binary: Array, robust: bool) -> Self:
        """For a typical row's link and trials."""
        xp, zero, least = backend(link).xp, 0 * link, cls.least_noise(link, trials)
        moments = xp.tile(xp.asarray([0, 1, 1, 1, 1], link.dtype)[:, None], (1, cls.nodes))
        return cls(
            least,
            trials,
            1 / (_PRIOR_VARIANCE[not (robust and cls.separates)] * count),
            0.01 / count,
            binary,
            ~binary,
            zero,
            zero,
            1 + zero,
            moments,
        )

    @property
    def reported(self) -> Float[Array, ""]:
        """The dispersion, in its usual terms."""
        return self.dispersion

    def judge(self, rows: Observed, link: Float[Array, "*moves rows"]) -> Judged:
        raise NotImplementedError

    def outcomes(self) -> tuple[Judged, Float[Array, "nodes points"]]:
        """A quadrature over the response at each node: its points, and their weights."""
        raise NotImplementedError

    def spread(self, judged: Judged, loss: str) -> Array:
        """q, a square whose mean rises with the dispersion."""
        return judged.working**2 / judged.variance

    def deviance(self, rows: Observed, link: Array) -> Array:
        """As R's `glm` has it."""
        return self.judge(rows, link).deviate ** 2

    def cost(self, rows: Observed) -> Array:
        """-2 log likelihood, less the deviance and what depends on y alone."""
        raise NotImplementedError

    def tail(self, rows: Observed, link: np.ndarray, above: np.ndarray) -> np.ndarray:
        """The chance that a good row lies beyond y on this side, with half of that of y itself. In NumPy."""
        raise NotImplementedError

    def quantile(self, chance: np.ndarray, link: np.ndarray, doubt: np.ndarray) -> np.ndarray:
        """Of a good row whose link has this variance. In NumPy."""
        raise NotImplementedError

    def deviation(self, link: Array) -> Array:
        """Of a good row, in the response's units."""
        mean = self.mean(link)
        return mean * backend(link).xp.sqrt(self.judge(Observed(mean, 0, None), link).variance)

    def is_known(self, loss: str) -> bool:
        """Whether the rows' variance is taken from the model, and not from their scores."""
        return False

    def held(self, loss: str) -> Self:
        """As the estimating equations of the terms see it."""
        return self

    def weight(self, deviate: Array, judged: Judged, loss: str, tuning: Array) -> Array:
        """Huber's loss bounds a row's influence only if it reads the Pearson residual.

        Its corner is rounded, or else the moments would have corners between their nodes.
        """
        if loss == "huber":
            return (1 + judged.working**2 / (judged.variance * tuning**2)) ** -0.5
        return LOSSES[loss](tuning).weight(deviate)

    def prior(self, fitted: Float[Array, "rows"]) -> Float[Array, "rows"]:
        """Each row's precision toward the typical link. It fades, so that no far row has much pull."""
        return self.nudge / backend(fitted).xp.sqrt(1 + (fitted / _FADES).clip(-1e15, 1e15) ** 2)

    def steadying(self, working: Array, pull: Array, fitted: Array) -> Array:
        """More curvature for a row that the fit makes absurd. It has next to none, and would throw a step."""
        ops, times = backend(pull), abs(working) * self.absurd
        return ops.cond(
            times.max() > 1, lambda: abs(pull) / (4 + abs(fitted)) * (times - 1).clip(0, 1), lambda: 0 * pull
        )

    def corrections(self, link: Float[Array, "rows"]) -> Moments:
        if self.nodes == 1:
            return Moments(*self.moments[:, 0])
        place = ((link - float(LOGS[0])) / float(LOGS[1] - LOGS[0])).clip(0, self.nodes - 1.001)
        node = class_of(place, self.nodes)
        return Moments(*Places(node[None], (place - node.astype(place.dtype))[None]).of_one(self.moments))

    def at(self, scale: Float[Array, ""]) -> Self:
        return self._replace(dispersion=backend(scale).xp.maximum(scale**2 - self.least**2, 0) * self.free)

    def tabulated(self, loss: str, tuning: Array) -> Float[Array, "5 nodes"]:
        if loss == "squared":
            return self.moments
        xp, (judged, chance) = backend(tuning).xp, self.outcomes()
        chance, variance = chance / chance.sum(axis=1, keepdims=True), judged.variance[:, :1]
        weight, q = self.weight(judged.deviate, judged, loss, tuning), self.spread(judged, loss)
        trimmed = chance * _spread_weight(judged.deviate, loss)

        def mean(values: Array, weights: Array) -> Array:
            return (values * weights).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)

        kept, shift = mean(weight, chance), mean(judged.working, chance * weight)
        psi, usual = weight * (judged.working - shift), mean(q, trimmed)
        slope, square = mean(psi * judged.working, chance) / variance, mean(psi**2, chance) / variance
        q = q - mean(q, chance), q - usual
        parts = shift * (1 + 1 / variance), kept / slope, slope**2 / (square * kept), usual
        return xp.concatenate([*parts, mean(q[0] * q[1], trimmed) / mean(q[0] ** 2, chance)], axis=1).T

    def dispersion_terms(
        self, rows: Observed, judged: Judged, weight: Array, moments: Moments, loss: str
    ) -> tuple[Array, Array, Array]:
        """Each row's part of the dispersion's equation, as seen and as expected, and of its slope."""
        weight = _spread_weight(judged.deviate, loss) * (rate := self.rate(rows, judged))
        return weight * self.spread(judged, loss), weight * moments.usual, weight * rate * moments.slope

    def rate(self, rows: Observed, judged: Judged) -> Array:
        """Of the log of a row's variance in the dispersion."""
        return 1 / judged.variance

    def scale_step(self, sums: tuple[Array, ...], spent: Array, scale: Array) -> Float[Array, ""]:
        """For the log of the scale."""
        xp = backend(scale).xp
        wanted = (
            self.least**2 + self._estimate(sums, spent).clip(0, _MOST_DISPERSION) * self.free
        ) / scale**2
        return xp.log(wanted.clip(0.1, 8)) / 2

    def renewed(self, sums: tuple[Array, ...], spent: Array, calm: Array) -> Self:
        """With the choices that stand for a round. Misfit passes for dispersion, until the fit is `calm`."""
        if not self.tested:
            return self
        clear = self._estimate(sums, spent) * sums[2] > _DISPERSED * backend(spent).xp.sqrt(sums[3])
        return self._replace(free=~self.binary & (clear | ~calm))

    def stride(self, link: Array, change: Array, used: Array) -> Float[Array, ""]:
        """The share of a step over which the curvature holds. A mean far below the typical one may leap."""
        xp = backend(link).xp
        typical = (link * used).sum() / used.sum()
        return _LONGEST / xp.maximum(((link + change - xp.maximum(link, typical)) * used).max(), _LONGEST)

    def _estimate(self, sums: tuple[Array, ...], spent: Array) -> Float[Array, ""]:
        slope = (1 - spent) * sums[2]  # 0 with no dispersion, where a tiny stand-in would spoil derivatives
        return self.dispersion + (sums[0] - (1 - spent) * sums[1]) / (slope + (slope == 0))


def _spread_weight(deviate: Array, loss: str) -> Array:
    """Stricter than the terms' own, or else near outliers would widen the family until it held them all."""
    return 1 + 0 * deviate if loss == "squared" else Tukey(_CORE).weight(deviate)


def bounded(link: Array) -> Array:
    """Within what keeps the square of a mean, and of its inverse, finite."""
    most = float(np.log(np.finfo(link.dtype).max)) / 2.5
    return link.clip(-most, most)


def signed_root(square: Array, side: Array) -> Array:
    """With a finite derivative at 0."""
    xp = backend(square).xp
    return xp.copysign(xp.sqrt(xp.maximum(square, 1e-30)), side)
