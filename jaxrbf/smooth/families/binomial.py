"""Yes or no, or the share of yes in some trials. The link is the logit.

No weight can tell a wrong label from an unlikely one, so labels are fitted by their plain likelihood. Shares
can be far off, and are weighed; their trials may be correlated.
"""

from importlib import import_module
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from scipy.special import betainc

from jaxrbf.robust.losses import LOSSES
from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.families.family import Family, Judged, Moments, Observed, signed_root
from jaxrbf.smooth.families.flips import chances, flipped

_WHOLE = 2.5  # a share keeps its whole weight up to this deviate, so that its mean needs no correction
_SURE, _LONGEST = 5.0, 4.0  # of a link, and of its step


class Binomial(Family):
    tested = True
    step = 1.0
    levels_off = False

    @staticmethod
    def linked(y: Array, trials: Any) -> Array:
        return backend(y).xp.log((trials * y + 0.5) / (trials * (1 - y) + 0.5))

    @staticmethod
    def mean(link: Array) -> Array:
        return chances(link)[0]

    @staticmethod
    def least_noise(link: Array, trials: Array) -> Array:
        yes, no = chances(link)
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
        xp, y, (yes, no) = backend(link).xp, rows.y, chances(link)
        worth = self._worth(1 if rows.trials is None else rows.trials)
        ratios = [xp.where(seen > 0, seen / due, 1) for seen, due in ((y, yes), (1 - y, no))]
        deviance = 2 * worth * (y * xp.log(ratios[0]) + (1 - y) * xp.log(ratios[1]))
        gap = y * no - (1 - y) * yes
        return Judged(signed_root(deviance, gap), gap / (yes * no), 1 / (yes * no * worth))

    def cost(self, rows: Observed) -> Array:
        return -backend(rows.y).xp.log(self._worth(rows.trials) / rows.trials)

    def deviation(self, link: Array) -> Array:
        """For a row of the usual number of trials."""
        yes, no = chances(link)
        return (yes * no / self._worth(self.trials)) ** 0.5

    def is_known(self, loss: str) -> bool:
        return True

    def held(self, loss: str) -> Self:
        return self._replace(dispersion=0 * self.dispersion) if loss == "squared" else self

    def weight(self, deviate: Array, judged: Judged, loss: str, tuning: Array) -> Array:
        beyond = backend(deviate).xp.maximum(abs(deviate) - _WHOLE, 0) * ~self.binary
        return LOSSES[loss](tuning).weight(2 * beyond)

    def tabulated(self, loss: str, tuning: Array) -> Array:
        return self.moments

    def dispersion_terms(
        self, rows: Observed, judged: Judged, weight: Array, moments: Moments, loss: str
    ) -> tuple[Array, Array, Array]:
        rate = (rows.trials - 1) * self._worth(rows.trials) / rows.trials * 4 / (4 + self.dispersion) ** 2
        weight = weight**2 * rate
        return weight * self.spread(judged, loss), weight, weight * rate

    def stride(self, link: Array, change: Array, used: Array) -> Float[Array, ""]:
        """A row that is all but certain may leap away, though not back."""
        moved = abs((link + change).clip(-_SURE, _SURE) - link.clip(-_SURE, _SURE))
        return _LONGEST / backend(link).xp.maximum((moved * used).max(), _LONGEST)

    def mislabelled(self, y: np.ndarray, link: np.ndarray) -> np.ndarray:
        """The chance that each label is wrong."""
        rarer, floored = (
            own[0] for own in (chances(-abs(link)), flipped(-abs(link), self.flips, self.order))
        )
        flips = ((floored - rarer) / np.maximum(1 - 2 * rarer, 1e-9)).clip(0, self.flips)
        right, wrong = chances(np.where(y > 0, link, -link))
        return flips * wrong / (flips * wrong + (1 - flips) * right)

    @property
    def unlikely(self) -> float:
        """A label with less chance than this is probably wrong."""
        return float(self.flips / (2**self.order - 1) ** (1 / self.order))

    def tail(self, rows: Observed, link: np.ndarray, above: np.ndarray) -> np.ndarray:
        chance, worth = self.mean(np.where(above, link, -link)), self._worth(rows.trials)
        if self.binary:
            return chance / 2
        hits = worth * np.where(above, rows.y, 1 - rows.y)
        ends = (
            betainc(np.maximum(hits, 1e-9), worth - hits + 1, chance),
            betainc(hits + 1, worth - hits + 1e-300, chance),
        )
        return (ends[0] + ends[1] * (hits < worth)) / 2

    def quantile(self, chance: np.ndarray, link: np.ndarray, doubt: np.ndarray) -> np.ndarray:
        """For a row of the usual number of trials."""
        yes, no = chances(link)
        shared = np.minimum(self.correlation + doubt * yes * no, 1)
        worth = np.maximum(np.round(self.trials / (1 + (self.trials - 1) * shared)), 1)
        return import_module("scipy.stats").binom.ppf(chance, worth, yes) / worth

    def _worth(self, trials: Any) -> Array:
        """In independent trials."""
        return trials / (1 + backend(self.least).xp.maximum(trials - 1, 0) * self.correlation)
