"""The fit without one term, for a score test of labels or counts.

Rows lose their information as their mean nears 0 or 1. So at the fit itself, the larger an effect the less
significant it may seem (Hauck and Donner 1977). Without the term they have it back.
"""

from typing import Any

import numpy as np
from jaxtyping import Float

from jaxrbf.smooth.grids import read_all
from jaxrbf.smooth.inference.linearised import Linearised
from jaxrbf.smooth.system import Design

ABSENT = 1e6  # a penalty of this many times the information leaves nothing of an effect
_UNDERSTATED = 1.25  # the deviance over its quadratic approximation, from which that will not do
_STEPS, _SMALL = 25, 0.05  # a step that gains less deviance than this is the last


class NullModels:
    """The rows keep the fit's robustness weights, or else those that the term explains would be rejected."""

    def __init__(self, model: Linearised) -> None:
        self._model, (self._rows, self._information, self._excess) = model, model.weighed(slice(None))
        self._family, self._mass = self._rows.more.family, self._rows.block.mass * self._rows.weight
        self._observed: Any = self._rows.block.observed
        self._least = self._deviance(self._rows.fitted)

    def understated_deviance(self, term: int) -> float:
        """What the term's removal adds with all else held, if Wald's test takes it for far less; or 0."""
        effect = self._effect(term)
        added = self._deviance(self._rows.fitted - effect) - self._least
        return added if added > 1 + _UNDERSTATED * self._information @ effect**2 else 0

    def without(self, term: int, span: slice) -> Linearised:
        """About the fit that lacks the term's coefficients, which reweighted least squares finds."""
        model, family, observed, mass = self._model, self._family, self._observed, self._mass
        places, cells = self._rows.places, self._rows.block.cells
        normal_of = Design(model.joint, places, cells).normal
        typical = family.linked(np.average(observed.y, weights=mass), 1e6)
        constant = np.full(len(mass), typical - np.average(observed.offset, weights=mass))
        fitted = min(constant, self._rows.fitted - self._effect(term), key=self._deviance)
        for _ in range(_STEPS):
            link = fitted + observed.offset
            _, working, variance = family.judge(observed, link)
            precision = 1 / variance + family.prior(fitted)
            normal = normal_of(mass * precision, (fitted + working) / (variance * precision))
            penalty = model.penalty_for(normal.gram[0, 0])
            penalty[span] = ABSENT * normal.gram[0, 0]
            curves, grids = model.joint.tables(normal.solver(penalty).solve(normal.target), len(model.terms))
            change = read_all(cells, grids, places.read(curves)) - fitted
            if mass * precision @ change**2 < _SMALL:
                break
            fitted += family.stride(link, change, mass > 0) * change
        plain = np.all(self._excess == 1)
        return model.about(normal, normal if plain else normal_of(mass * precision * self._excess, fitted))

    def _effect(self, term: int) -> Float[np.ndarray, "rows"]:
        """Centred where the information is."""
        model, effect = self._model, self._rows.components[term]
        for grid, cells, table in zip(
            model.table.grids, self._rows.block.cells, model.fit.grids, strict=True
        ):
            effect = cells.read(table) if grid.term == term else effect
        return effect - np.average(effect, weights=self._information)

    def _deviance(self, fitted: Float[np.ndarray, "rows"]) -> float:
        return self._mass @ self._family.deviance(self._observed, fitted + self._observed.offset)
