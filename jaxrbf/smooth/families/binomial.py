"""Yes or no, or the share of yes in some trials. The link is the logit.

No weight can tell a wrong label from an unlikely one. So labels have a chance of being flipped, which is
fitted by likelihood (Copas 1988). Shares can be far off, and are weighed; their trials may be correlated.
"""

from importlib import import_module
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from scipy.special import betainc, betaincc

from jaxrbf.robust.losses import LOSSES
from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.families.family import Family, Judged, Moments, Observed, signed_root

_WHOLE = 2.5  # a share keeps its whole weight up to this deviate, so that its mean needs no correction
_BINS, _WIDEST = 96, 12.0  # of the links
_CHANCES = np.r_[0, 0.3 * 0.7 ** np.arange(20)[::-1]]
_CLEAR, _DOUBT = (
    4.0,
    12.0,
)  # in -2 log likelihood: what any flips must gain, and what a chance of 1 would cost
_RUNG = 0.05  # of the chance's log
_CALIBRATIONS, _SURE, _LONGEST = 4, 5.0, 4.0


class Binomial(Family):
    tested = True
    step = None

    @staticmethod
    def linked(y: Array, trials: Any) -> Array:
        return backend(y).xp.log((trials * y + 0.5) / (trials * (1 - y) + 0.5))

    @staticmethod
    def mean(link: Array) -> Array:
        return _chances(link)[0]

    @staticmethod
    def least_noise(link: Array, trials: Array) -> Array:
        yes, no = _chances(link)
        return (trials * yes * no) ** -0.5

    @classmethod
    def centre(cls, median: Array, mean: Array, binary: Array) -> Array:
        return backend(mean).xp.where(binary, cls.linked(mean, 1e6), median)

    @property
    def correlation(self) -> Float[Array, ""]:
        """Of two trials of one row."""
        return self.dispersion / (4 + self.dispersion)

    reported = correlation

    def judge(self, rows: Observed, link: Array) -> Judged:
        xp, y, (yes, no) = backend(link).xp, rows.y, _chances(link)
        slope = (1 - 2 * self.flips) * yes * no
        yes, no = (self.flips + (1 - 2 * self.flips) * own for own in (yes, no))
        worth = self._worth(1 if rows.trials is None else rows.trials)
        ratios = [xp.where(seen > 0, seen / due, 1) for seen, due in ((y, yes), (1 - y, no))]
        deviance = 2 * worth * (y * xp.log(ratios[0]) + (1 - y) * xp.log(ratios[1]))
        gap = y * no - (1 - y) * yes
        return Judged(signed_root(deviance, gap), gap / slope, yes / slope * (no / slope) / worth)

    def cost(self, rows: Observed, judged: Judged) -> Array:
        return -backend(rows.y).xp.log(self._worth(rows.trials) / rows.trials)

    def deviation(self, link: Array) -> Array:
        """For a row of the usual number of trials."""
        yes, no = _chances(link)
        return (yes * no / self._worth(self.trials)) ** 0.5

    def is_known(self, loss: str) -> bool:
        return True

    def held(self, loss: str) -> Self:
        return self._replace(dispersion=0 * self.dispersion) if loss == "squared" else self

    def weight(self, deviate: Array, judged: Judged, loss: str, tuning: Array) -> Array:
        beyond = backend(deviate).xp.maximum(abs(deviate) - _WHOLE, 0) * ~self.binary
        return LOSSES[loss].weight(2 * beyond, tuning)

    def pull(self, rows: Observed, link: Array, judged: Judged) -> Array:
        yes, no = _chances(link)
        return self.nudge * (no - yes) * judged.variance * self._worth(rows.trials)

    def tabulated(self, loss: str, tuning: Array) -> Array:
        return self.moments

    def dispersion_terms(
        self, rows: Observed, judged: Judged, weight: Array, moments: Moments, loss: str
    ) -> tuple[Array, Array, Array]:
        rate = (rows.trials - 1) * self._worth(rows.trials) / rows.trials * 4 / (4 + self.dispersion) ** 2
        weight = weight**2 * rate
        return weight * self.spread(judged, loss), weight, weight * rate

    def surveyed(self, rows: Observed, link: Array, mass: Array) -> Float[Array, "3 bins"]:
        ops, link = backend(link), link.clip(-_WIDEST, _WIDEST)
        label = ((link / _WIDEST + 1) * (_BINS / 2 - 0.01)).astype(ops.INDEX)
        return ops.bin_sums(label, [mass, mass * rows.y, mass * link], _BINS)

    def renewed(self, survey: Array, sums: tuple[Array, ...], spent: Array, calm: Array, loss: str) -> Self:
        own = super().renewed(survey, sums, spent, calm, loss)
        if loss == "squared":
            return own
        flips = backend(survey).cond(self.binary, lambda: _likeliest_flips(survey), lambda: self.flips)
        return own._replace(flips=flips.astype(self.flips.dtype))

    def stride(self, link: Array, change: Array, used: Array) -> Float[Array, ""]:
        """A row that is all but certain may leap away, though not back."""
        moved = abs((link + change).clip(-_SURE, _SURE) - link.clip(-_SURE, _SURE))
        return _LONGEST / backend(link).xp.maximum((moved * used).max(), _LONGEST)

    def nuisance(self, link: np.ndarray) -> np.ndarray | None:
        yes, no = _chances(link)
        return (no - yes) / ((1 - 2 * self.flips) * yes * no) if self.flips > 0 else None

    def tails(self, rows: Observed, link: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        worth, yes = self._worth(rows.trials), self.mean(link)
        hits, misses = worth * rows.y, worth * (1 - rows.y)
        below = np.where(hits > 0, betaincc(np.maximum(hits, 1e-9), misses + 1, yes), 0)
        return below, np.where(misses > 0, betainc(hits + 1, np.maximum(misses, 1e-9), yes), 0)

    def quantile(self, chance: np.ndarray, link: np.ndarray, doubt: np.ndarray) -> np.ndarray:
        """For a row of the usual number of trials."""
        yes, no = _chances(link)
        shared = np.minimum(self.correlation + doubt * yes * no, 1)
        worth = np.maximum(np.round(self.trials / (1 + (self.trials - 1) * shared)), 1)
        return import_module("scipy.stats").binom.ppf(chance, worth, yes) / worth

    def _worth(self, trials: Any) -> Array:
        """In independent trials."""
        return trials / (1 + backend(self.least).xp.maximum(trials - 1, 0) * self.correlation)


def _chances(link: Array) -> tuple[Array, Array]:
    """Of yes and of no, neither by subtraction."""
    most = 2 - float(np.log(np.finfo(link.dtype).eps))
    odds = backend(link).xp.exp(link.clip(-most, most))
    no = 1 / (1 + odds)
    return odds * no, no


def _likeliest_flips(survey: Float[Array, "3 bins"]) -> Float[Array, ""]:
    """Flips flatten a fit that has not allowed for them. So each chance may shift and stretch the links."""
    ops, (rows, ones, links) = backend(survey), survey
    xp, flips = ops.xp, _CHANCES.astype(survey.dtype)[:, None]
    links = links / (rows + 1e-30)
    design = xp.stack([1 + 0 * links, links - rows @ links / rows.sum()])

    def chances(moved: Array) -> tuple[Array, Array, Array]:
        yes, no = _chances(moved)
        return flips + (1 - 2 * flips) * yes, flips + (1 - 2 * flips) * no, (1 - 2 * flips) * yes * no

    def step(moved: Array) -> Array:
        yes, no, slope = chances(moved)
        pull = ((ones * no - (rows - ones) * yes) * (gain := slope / (yes * no))) @ design.T
        a, b, c = ((rows * slope * gain) @ xp.stack([design[0], design[1], design[1] ** 2]).T).T
        a, c = a + 1, c + 1
        move = xp.stack([c * pull[:, 0] - b * pull[:, 1], a * pull[:, 1] - b * pull[:, 0]]) / (a * c - b**2)
        return moved + move.T.clip(-0.7, 0.7) @ design

    yes, no, _ = chances(ops.repeat(step, links + 0 * flips, _CALIBRATIONS))
    cost = _DOUBT * flips[:, 0] - 2 * (xp.log(yes) @ ones + xp.log(no) @ (rows - ones))
    best = 2 + cost[2:-1].argmin()
    before, at, after = cost[best - 1], cost[best], cost[best + 1]
    between = ((before - after) / (2 * (before - 2 * at + after) + 1e-9)).clip(-1, 1)  # by a parabola
    log = xp.log(xp.asarray(flips)[best, 0]) - between * float(np.log(0.7))
    return xp.exp(_RUNG * xp.round(log / _RUNG)) * (cost[0] - at > _CLEAR)
