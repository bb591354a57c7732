"""What a fit of a generalised model says about its own rows."""

from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from jaxrbf.additive.findings import neighbours, shared_code
from jaxrbf.additive.training import Statistics, Training
from jaxrbf.robust.outliers import CUTOFF
from jaxrbf.runtime.backends import leafwise
from jaxrbf.runtime.blocks import slices
from jaxrbf.runtime.threads import in_threads
from jaxrbf.smooth.families.exponential import Observed, bounded
from jaxrbf.smooth.families.moments import Residuals

_EXACT = 37.0  # deviates, beyond which a tail's chance is lost in rounding
_FALSE_ALARMS = 0.004  # the most of the right labels that are expected to be flagged
_NULL_STEPS = 6
_SEPARATED = 12.0  # the link of a typical row


class FamilyTraining(Training):
    @cached_property
    def link_residuals(self) -> np.ndarray:
        """The deviance residuals, in about the link's units."""
        return self._residuals.deviance * np.sqrt(self._residuals.variance)

    @cached_property
    def scaled(self) -> np.ndarray:
        """The normal deviate that is as rare, with half the chance of a count's own value."""
        family, observed, above = self._family, self._observed, self._residuals.working > 0
        factor = self.noise.factor

        def tail(rows: slice) -> np.ndarray:
            return family.at_rows(factor[rows]).tail(
                leafwise(itemgetter(rows), observed), self.link[rows], above[rows]
            )

        size = -ndtri(np.concatenate(in_threads(tail, slices(len(above), 1))).clip(1e-300, 1 - 1e-9))
        size = np.where(size > _EXACT, np.maximum(size, abs(self._residuals.deviance)), size)
        if self._family.flips > 0:
            size *= CUTOFF / min(-ndtri(self._unlikely / 2), CUTOFF)
        return np.where(above, size, -size) / self._inflated

    @cached_property
    def mislabelled(self) -> np.ndarray:
        return self._family.mislabelled(self.y, self.link)

    @cached_property
    def weights(self) -> np.ndarray:
        return self._family.weight(self._residuals.deviance / self._inflated, self._residuals)

    @cached_property
    def statistics(self) -> Statistics:
        deviance, null = self._deviance(self.link), self._deviance(self._null_link())
        flagged, findings = self.flagged(), list[str]()
        if not self._family.is_labels:
            findings += shared_code(self.model, self.observed, flagged)
        elif np.all((self.link > 0) == (self.y > 0)) and np.median(abs(self.link)) > _SEPARATED:
            findings.append("The labels are separated, so only a weak prior bounds the size of the effects.")
        findings += neighbours(self.model, self.covariates, flagged)
        above = int((self.scaled[flagged] > 0).sum())
        return Statistics(
            deviance, 1 - deviance / null if null > 1e-9 else np.nan, int(flagged.sum()), above, findings
        )

    def table(self, rows: Any = slice(None)) -> pd.DataFrame:
        table = super().table(rows)
        return table.assign(mislabelled=self.mislabelled[rows]) if self._family.is_labels else table

    @property
    def _family(self) -> Any:
        return self.model.family

    @cached_property
    def _observed(self) -> Observed:
        trials = self.problem.rows.trials
        return Observed(
            self.y, np.broadcast_to(0, len(self.y)), None if trials is None else trials.astype(float)
        )

    @cached_property
    def _residuals(self) -> Residuals:
        return self._family.at_rows(self.noise.factor).residuals(self._observed, self.link)

    @cached_property
    def _inflated(self) -> np.ndarray:
        return 1 + self.noise.inflation / np.sqrt(self._residuals.variance)

    @property
    def _unlikely(self) -> float:
        """A label with less chance than this is flagged: it is probably wrong, and few right ones are so."""
        rarer, count = self._family.mean(-abs(self.link)), self._count
        order = np.argsort(rarer)
        few = np.searchsorted(np.cumsum((rarer * count)[order]), _FALSE_ALARMS * count.sum())
        return min(self._family.unlikely, rarer[order[few]] if few < len(order) else 1)

    def _deviance(self, link: np.ndarray) -> float:
        family = self._family.for_terms()
        if not family.loss.is_robust or family.is_labels:
            return float(self._count @ family.deviance(self._observed, link))
        return float(self._count @ family.loss.rho(family.residuals(self._observed, link).deviance))

    def _null_link(self) -> np.ndarray:
        """Of a constant with the offsets.

        Weights trim a skewed response unevenly. A robust fit's means allow for that, so they stand in for y.
        """
        offsets = [part.traits.is_offset for part in self.model.terms]
        family, mass = self._family.for_terms(), self._count * self.weights
        y = family.mean(bounded(self.link)) if family.loss.is_robust else self.y
        link = self.components[:, offsets].sum(axis=1)
        link += family.linked(np.average(y, weights=mass), 1e6) - np.log(
            np.average(np.exp(link), weights=mass)
        )
        for _ in range(_NULL_STEPS):
            _, working, variance = family.residuals(self._observed._replace(y=y), link)
            link += np.clip(np.average(working, weights=mass / variance), -2, 2)
        return link
