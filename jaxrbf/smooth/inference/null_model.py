"""The fit without one term, for a score test of labels or counts.

Rows lose their information as their mean nears 0 or 1. So at the fit itself, the larger an effect the less
significant it may seem (Hauck and Donner 1977). Without the term they have it back.
"""

from typing import Any

import numpy as np

from jaxrbf.smooth.grids import read_all
from jaxrbf.smooth.inference.linearised import Linearised
from jaxrbf.smooth.system import Design

ABSENT = 1e6  # a penalty of this many times the information leaves nothing of an effect
_UNDERSTATED = 1.25  # the deviance over its quadratic approximation, from which that will not do
_STEPS, _SMALL = 25, 1e-3  # a step that gains less deviance than this is the last


class NullModels:
    """The rows keep the fit's robustness weights, or else those that the term explains would be rejected."""

    def __init__(self, model: Linearised) -> None:
        self._model, (self._rows, self._information, self._excess) = model, model.weighed(slice(None))
        self._family, self._mass = self._rows.more.family, self._rows.block.mass * self._rows.weight
        self._observed: Any = self._rows.block.observed

    def understated_deviance(self, term: int) -> float:
        """What the term's removal adds with all else held, if Wald's test takes it for far less; or 0."""
        rows, effect = self._rows, self._rows.components[term]
        for grid, cells, table in zip(
            self._model.table.grids, rows.block.cells, self._model.fit.grids, strict=True
        ):
            effect = cells.read(table) if grid.term == term else effect
        effect, link = effect - np.average(effect, weights=self._information), rows.more.link
        without, with_it = (self._family.deviance(self._observed, own) for own in (link - effect, link))
        added = self._mass @ (without - with_it)
        return added if added > 1 + _UNDERSTATED * self._information @ effect**2 else 0

    def without(self, span: slice) -> Linearised:
        """About the fit that lacks these coefficients, which reweighted least squares finds."""
        model, family, observed, mass = self._model, self._family, self._observed, self._mass
        places, cells = self._rows.places, self._rows.block.cells
        design = Design(model.joint, places, cells)
        typical = family.linked(np.average(observed.y, weights=mass), 1e6)
        fitted = np.full(len(mass), typical - np.average(observed.offset, weights=mass))
        for _ in range(_STEPS):
            link, prior = fitted + observed.offset, family.prior(fitted)
            _, working, variance = family.judge(observed, link)
            precision = 1 / variance + prior
            normal = design.normal(mass * precision, (fitted + working) / (variance * precision))
            penalty = model.penalty_for(normal.gram[0, 0])
            penalty[span] = ABSENT * normal.gram[0, 0]
            curves, grids = model.joint.tables(normal.solver(penalty).solve(normal.target), len(model.terms))
            change = read_all(cells, grids, places.read(curves)) - fitted
            if mass * precision @ change**2 < _SMALL:
                break
            fitted += family.stride(link, change, mass > 0) * change
        return model.about(normal, design.normal(mass * precision * self._excess, fitted))
