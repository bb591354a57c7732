"""A fitted model without its training rows: what predicts, and what a model file holds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from jaxrbf.data.columns import Column
from jaxrbf.data.design import LABELLED, Design, Part
from jaxrbf.data.transforms import TRANSFORMS
from jaxrbf.runtime.blocks import by_blocks
from jaxrbf.smooth.families.family import Family, bounded
from jaxrbf.smooth.inference.uncertainty import Uncertainty

_MOST_DOUBT = 4.0  # a variance of the link, beyond which a mean that is kept would lower the upper limit
_WIDE_BLOCKS = 16  # a block of such values is this many times the usual one


@dataclass(frozen=True)
class Facts:
    """How the fit came about."""

    response: str
    method: str
    loss: str
    tuning: float
    dtype: str
    device: str
    n_rows: int
    n_dropped: int
    gaps: dict[str, int]
    n_iter: int
    converged: bool
    transform: str = ""  # of the response
    family: str = "gaussian"
    labels: tuple = ()  # what 0 and 1 stand for in a binomial response
    classifies: bool = False

    @property
    def modelled(self) -> str:
        """The name of what the terms add up to."""
        function = {"gaussian": self.transform, "binomial": "logit"}.get(self.family, "log")
        return f"{function}({self.response})" if function else self.response


class Smoothness(NamedTuple):
    """One of each for every term."""

    bandwidth: np.ndarray
    degree: np.ndarray
    warp: np.ndarray
    edf: np.ndarray


@dataclass(frozen=True)
class Model:
    """Its arrays are NumPy's. Points `x` have each term's covariate, hidden terms included: encoded by its
    column, in float64, and with NaN where missing. What is said of the terms leaves out the hidden ones."""

    facts: Facts
    features: tuple[str, ...]  # the names of all the caller's columns, used or not
    columns: tuple[Column, ...]
    design: Design
    limits: np.ndarray  # 2 x columns
    origin: np.ndarray  # the curves take the design's inputs less this
    intercept: float
    scale: float
    smoothness: Smoothness
    curves: Any  # the method's `on_host`
    family: Family | None = None

    @property
    def terms(self) -> tuple[Part, ...]:
        return self.design.parts[: self.design.shown]

    @property
    def noise_varies(self) -> bool:
        return self.facts.method == "smooth" and bool(self.curves.log_noise.any())

    def column_of(self, part: Part) -> Column:
        return self.columns[part.columns[0]]

    def components(self, x: np.ndarray) -> np.ndarray:
        components = self.at(self.curves.components, x)
        for j, part in enumerate(self.terms):
            if part.is_exposure:
                components[x[:, j] == 0, j] = -np.inf
        return components

    def link(self, components: np.ndarray) -> np.ndarray:
        return self.intercept + np.einsum("ij->i", components)

    def in_own_units(self, link: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            if self.family is not None:
                return self._between_labels(self.family.mean(bounded(link)) * (link > -np.inf))
            return TRANSFORMS[self.facts.transform].undo(link) if self.facts.transform else link

    def slopes(self, x: np.ndarray) -> np.ndarray:
        def of_inputs(inputs: np.ndarray) -> np.ndarray:
            slopes, within = self.curves.slopes(inputs), inputs == inputs.clip(*self.curves.reach)
            for grid in self.curves.grids:
                if (side := self._sloping.get(int(grid.term))) is not None:
                    slopes[:, grid.term] = grid.slope(inputs, side) * within[:, grid.sides[side]]
            return slopes

        return self._in_covariates_units(self.at(of_inputs, x), x)

    def intervals(self, uncertainty: Uncertainty, x: np.ndarray, level: float) -> np.ndarray:
        if self.family is not None:
            link, doubt = (
                self.link(self.components(x)),
                self.at(uncertainty.prediction_error, x, uncertainty) ** 2,
            )
            chances = ndtr(uncertainty.error_limits(level)).clip(1e-15, 1 - 1e-15)
            return self._between_labels(
                self.family.quantile(chances, bounded(link)[:, None], doubt.clip(0, _MOST_DOUBT)[:, None])
            )
        noise = self.noise_scale(x) * self.at(uncertainty.noise_factor, x)
        spread = np.hypot(noise, self.at(uncertainty.prediction_error, x, uncertainty))
        link = self.link(self.components(x))
        return self.in_own_units(link[:, None] + spread[:, None] * uncertainty.error_limits(level))

    def margins(
        self, uncertainty: Uncertainty, level: float, simultaneous: bool
    ) -> Callable[[np.ndarray], np.ndarray]:
        """A function of points: how far each term's band reaches to either side."""
        multipliers = uncertainty.multipliers(level, simultaneous)

        def of_inputs(inputs: np.ndarray) -> np.ndarray:
            margins = uncertainty.standard_errors(inputs) * multipliers
            return margins + uncertainty.bias_allowance(inputs) if simultaneous else margins

        return lambda x: self.at(of_inputs, x, uncertainty)

    def slope_margins(self, uncertainty: Uncertainty, x: np.ndarray, level: float) -> np.ndarray:
        multipliers = uncertainty.multipliers(level, simultaneous=False)
        margins = self.at(
            lambda own: uncertainty.slope_errors(own, self._sloping) * multipliers, x, uncertainty
        )
        return self._in_covariates_units(margins, x)

    def noise_scale(self, x: np.ndarray) -> np.ndarray:
        if self.family is not None:
            low, high = self._between_labels(np.arange(2.0))
            link = self.link(self.components(x))
            return (high - low) * self.family.deviation(bounded(link)) * (link > -np.inf)
        return self.at(lambda inputs: self.curves.row_scales(inputs, self.scale), x)

    def noise_by_term(self, x: np.ndarray) -> np.ndarray:
        """The scale along each term, with the others at their typical noise."""
        if not self.noise_varies:
            return np.full((len(x), self.design.shown), self.scale)

        def factors(inputs: np.ndarray) -> np.ndarray:
            own = self.curves.noise_factors(inputs)
            for j, part in enumerate(self.terms):
                own[:, j] = own[:, part.sides or (j,)].prod(axis=1)
            return own

        return self.scale * self.at(factors, x)

    def at(
        self, function: Callable[[np.ndarray], Any], x: np.ndarray, wide: Uncertainty | None = None
    ) -> np.ndarray:
        """`function` of the core's inputs, which gives one value per point or one per point and term.

        It is `wide` if it makes a value for each coefficient on the way.
        """
        with np.errstate(divide="ignore"):  # the log of an exposure of 0, which only `components` heeds
            x, width = self.design.applied(x), 0 if wide is None else len(wide.covariance) // _WIDE_BLOCKS
        values = by_blocks(lambda block: function(np.nan_to_num(block - self.origin, neginf=0)), x, width)
        if (missing := np.isnan(x)).any():
            values[missing if values.ndim == 2 else missing.any(axis=1)] = np.nan
        return values[:, : self.design.shown] if values.ndim == 2 else values

    def steps(self, part: Part, points: int) -> np.ndarray:
        """Even steps over a term's covariate, or its levels."""
        if part.kind in LABELLED:
            return np.arange(len(self.column_of(part).levels), dtype=float)
        return part.steps(self.limits[:, part.columns[0]], points)

    def grid(self, points: int = 200) -> np.ndarray:
        """Each term's steps, and then NaN."""
        steps = [self.steps(part, points) for part in self.design.parts]
        grid = np.full((max(points, *map(len, steps)), len(steps)), np.nan)
        for j, own in enumerate(steps):
            grid[: len(own), j] = own
        return grid

    @cached_property
    def _sloping(self) -> dict[int, int]:
        """The interactions of a number and a factor, and which side is the number."""
        labelled = {
            j: [self.design.parts[side].kind in LABELLED for side in part.sides]
            for j, part in enumerate(self.terms)
        }
        return {j: sides.index(False) for j, sides in labelled.items() if sum(sides) == 1}

    def _between_labels(self, chance: np.ndarray) -> np.ndarray:
        """A regressor's two numbers keep their units."""
        labels = self.facts.labels
        if not labels or self.facts.classifies or isinstance(labels[0], str):
            return chance
        return labels[0] + (labels[1] - labels[0]) * chance

    @np.errstate(invalid="ignore")  # at an exposure of 0 the slope is infinite, and has no band
    def _in_covariates_units(self, slopes: np.ndarray, x: np.ndarray) -> np.ndarray:
        for j, part in enumerate(self.terms):
            along = part.sides[self._sloping[j]] if j in self._sloping else j
            own = self.design.parts[along]
            slopes[:, j] *= np.nan if own.sides or own.kind in LABELLED else own.slope(x[:, along])
        return slopes
