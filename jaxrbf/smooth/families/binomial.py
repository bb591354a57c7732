"""Yes or no, or the share of yes in some trials. The link is the logit.

No weight can tell a wrong label from an unlikely one, so labels are fitted by their plain likelihood. Shares
can be far off, and are weighed; their trials may be correlated.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from scipy.special import betainc

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.families.exponential import ExponentialFamily, LinkWorking, Observed, signed_root
from jaxrbf.smooth.families.flips import binned, chances, flipped, likeliest
from jaxrbf.smooth.families.moments import Residuals
from jaxrbf.smooth.working import WeighedRows

_WHOLE = 2.5  # a share keeps its whole weight up to this deviate, so that its mean needs no correction
_SURE, _LONGEST = 5.0, 4.0  # of a link, and of its step


class Binomial(ExponentialFamily):
    link_name = "logit"
    takes = "two labels, or shares from 0 to 1"
    is_discrete = has_trials = tests_dispersion = True
    step = 1.0
    levels_off = False

    @staticmethod
    def admits(y: Array) -> Array:
        return (y >= 0) & (y <= 1)

    @classmethod
    def refused(cls, y: np.ndarray, is_weighted: bool) -> tuple[np.ndarray, str]:
        if is_weighted or not cls.admits(y).all():
            return super().refused(y, is_weighted)
        return y != np.round(y), "two labels, or shares with their trials as sample weights"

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

    @property
    def correlation(self) -> Float[Array, ""]:
        """Of two trials of one row."""
        return self.dispersion / (4 + self.dispersion)

    def reported_dispersion(self, scale: Any) -> Any:
        return self.correlation

    def residuals(self, rows: Observed, link: Array) -> Residuals:
        xp, y, (yes, no) = backend(link).xp, rows.y, chances(link)
        worth = self._worth(rows.trials)
        ratios = [xp.where(seen > 0, seen / due, 1) for seen, due in ((y, yes), (1 - y, no))]
        deviance = 2 * worth * (y * xp.log(ratios[0]) + (1 - y) * xp.log(ratios[1]))
        gap = y * no - (1 - y) * yes
        return Residuals(signed_root(deviance, gap), gap / (yes * no), 1 / (yes * no * worth))

    def normaliser(self, rows: Observed) -> Array:
        return -backend(rows.y).xp.log(self._worth(rows.trials) / rows.trials)

    def mean_slope(self, link: Array) -> Array:
        yes, no = chances(link)
        return yes * no

    @property
    def has_known_variance(self) -> bool:
        return True

    def weight(self, u: Array, residuals: Residuals) -> Array:
        return self.loss.weight(2 * backend(u).xp.maximum(abs(u) - _WHOLE, 0) * ~self.is_labels)

    def tabulated(self) -> Array:
        return self.moments

    def dispersion_terms(self, working: LinkWorking, residuals: Residuals) -> tuple[Array, Array, Array]:
        trials = working.batch.observed.trials
        rate = (trials - 1) * self._worth(trials) / trials * 4 / (4 + self.dispersion) ** 2
        weight = working.weight**2 * rate
        return weight * self.squared(residuals), weight, weight * rate

    def step_limit(self, link: Array, change: Array, used: Array) -> Float[Array, ""]:
        """A row that is all but certain may leap away, though not back."""
        moved = abs((link + change).clip(-_SURE, _SURE) - link.clip(-_SURE, _SURE))
        return _LONGEST / backend(link).xp.maximum((moved * used).max(), _LONGEST)

    def finished(self, rows: Callable[[], WeighedRows]) -> Self:
        """With the floor under the chances, if the fit is a robust one of labels. It has no derivative."""
        ops, none = backend(self.least), backend(self.least).constant((self.flips, self.flip_order))

        def estimated() -> tuple[Array, ...]:
            return tuple(value.astype(self.flips.dtype) for value in likeliest(rows().total(_by_link)))

        flips, order = ops.cond(self.loss.is_robust and self.is_labels, estimated, lambda: none)
        return super().finished(rows)._replace(flips=flips, flip_order=order)

    def summary_line(self, labels: tuple) -> str:
        if self.dispersion:
            return self.allowing_for(f"a row's trials have a correlation of {self.correlation:.2g}")
        texts = [f"{label:g}" if isinstance(label, float) else repr(label) for label in labels]
        line = f", for {texts[1]} against {texts[0]}" if labels else ""
        if not (self.loss.is_robust and self.is_labels):
            return line
        if self.flips:
            return (
                f"{line}; the chances level off, as if about {100 * self.flips:.2g}% of the labels were wrong"
            )
        return f"{line}; no sign of wrong labels"

    def mislabelled(self, y: np.ndarray, link: np.ndarray) -> np.ndarray:
        """The chance that each label is wrong."""
        rarer, floored = (
            pair[0] for pair in (chances(-abs(link)), flipped(-abs(link), self.flips, self.flip_order))
        )
        flips = ((floored - rarer) / np.maximum(1 - 2 * rarer, 1e-9)).clip(0, self.flips)
        right, wrong = chances(np.where(y > 0, link, -link))
        return flips * wrong / (flips * wrong + (1 - flips) * right)

    @property
    def unlikely(self) -> float:
        """A label with less chance than this is probably wrong."""
        return float(self.flips / (2**self.flip_order - 1) ** (1 / self.flip_order))

    def tail(self, rows: Observed, link: np.ndarray, above: np.ndarray) -> np.ndarray:
        chance, worth = self.mean(np.where(above, link, -link)), self._worth(rows.trials)
        if self.is_labels:
            return chance / 2
        hits = worth * np.where(above, rows.y, 1 - rows.y)
        ends = (
            betainc(np.maximum(hits, 1e-9), worth - hits + 1, chance),
            betainc(hits + 1, worth - hits + 1e-300, chance),
        )
        return (ends[0] + ends[1] * (hits < worth)) / 2

    def quantile(self, chance: np.ndarray, link: np.ndarray, link_variance: np.ndarray) -> np.ndarray:
        """For a row of the usual number of trials."""
        yes, no = chances(link)
        shared = np.minimum(self.correlation + link_variance * yes * no, 1)
        worth = np.maximum(np.round(self.trials / (1 + (self.trials - 1) * shared)), 1)
        return import_module("scipy.stats").binom.ppf(chance, worth, yes) / worth

    def _worth(self, trials: Any) -> Array:
        """In independent trials."""
        return trials / (1 + backend(self.least).xp.maximum(trials - 1, 0) * self.correlation)


def _by_link(working: LinkWorking) -> Array:
    return binned(working.link, working.batch.observed.y, working.batch.count)
