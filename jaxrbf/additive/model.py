"""A fitted model without its training rows: what predicts, and what a model file holds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxrbf.data.columns import Column
from jaxrbf.data.design import Design, Part
from jaxrbf.data.transforms import TRANSFORMS
from jaxrbf.runtime.blocks import by_blocks
from jaxrbf.smooth.families import FAMILIES
from jaxrbf.smooth.families.family import Family
from jaxrbf.smooth.inference.uncertainty import Uncertainty
from jaxrbf.smooth.predictor import Predictor
from jaxrbf.smooth.working import Noise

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
        function = FAMILIES[self.family].link_name or self.transform
        return f"{function}({self.response})" if function else self.response


class TermResults(NamedTuple):
    """One of each for every term."""

    bandwidth: np.ndarray
    degree: np.ndarray
    warp: np.ndarray
    edf: np.ndarray


class CurvesOnHost(Protocol):
    """Either method's curves, for NumPy's points."""

    def components(self, x: np.ndarray) -> np.ndarray: ...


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
    smoothness: TermResults
    curves: CurvesOnHost
    family: Family

    @property
    def predictor(self) -> Predictor:
        """The curves of the default method."""
        assert isinstance(self.curves, Predictor)
        return self.curves

    @property
    def terms(self) -> tuple[Part, ...]:
        return self.design.parts[: self.design.shown]

    @property
    def noise_varies(self) -> bool:
        return self.facts.method == "smooth" and bool(self.predictor.log_noise.any())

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

    def in_response_units(self, link: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return self._as_given(self.family.predicted(link))

    def slopes(self, x: np.ndarray) -> np.ndarray:
        def of_inputs(inputs: np.ndarray) -> np.ndarray:
            slopes, within = self.predictor.slopes(inputs), inputs == inputs.clip(*self.predictor.range)
            for table in self.predictor.tables:
                if (side := self._sloping.get(int(table.term))) is not None:
                    slopes[:, table.term] = table.slope(inputs, side) * within[:, table.sides[side]]
            return slopes

        return self._in_covariates_units(self.at(of_inputs, x), x)

    def intervals(self, uncertainty: Uncertainty, x: np.ndarray, level: float) -> np.ndarray:
        (scale, *noise), widening = self._noise(x), self.at(uncertainty.noise_factor, x)
        link, error = self.link(self.components(x)), self.at(uncertainty.prediction_error, x, uncertainty)
        widened = Noise(scale, *(widening * part for part in noise))
        with np.errstate(over="ignore"):
            return self._as_given(self.family.interval(link, widened, error, uncertainty.error_limits(level)))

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
            lambda inputs: uncertainty.slope_errors(inputs, self._sloping) * multipliers, x, uncertainty
        )
        return self._in_covariates_units(margins, x)

    def noise_scale(self, x: np.ndarray) -> np.ndarray:
        low, high = self._between_labels(np.arange(2.0))
        link = self.link(self.components(x)) if self.family.link_name else None  # the noise then follows it
        return (high - low) * self.family.deviation(link, self._noise(x))

    def noise_at(self, inputs: np.ndarray) -> Noise:
        """At the core's inputs."""
        if self._is_even:
            return Noise.constant(self.scale, np.broadcast_to(0.0, len(inputs)))
        parts = by_blocks(lambda block: np.transpose(self.predictor.noise(block, self.scale)[1:]), inputs)
        return Noise(self.scale, *parts.T)

    def noise_by_term(self, x: np.ndarray) -> np.ndarray:
        """The scale along each term, with the others at their typical noise."""
        if not self.noise_varies:
            return np.full((len(x), self.design.shown), self.scale)

        def factors(inputs: np.ndarray) -> np.ndarray:
            each = self.predictor.noise_factors(inputs)
            for j, part in enumerate(self.terms):
                each[:, j] = each[:, part.sides or (j,)].prod(axis=1)
            return each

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
        if part.traits.has_levels:
            return np.arange(len(self.column_of(part).levels), dtype=float)
        return part.steps(self.limits[:, part.columns[0]], points)

    def grid(self, points: int = 200) -> np.ndarray:
        """Each term's steps, and then NaN."""
        steps = [self.steps(part, points) for part in self.design.parts]
        grid = np.full((max(points, *map(len, steps)), len(steps)), np.nan)
        for j, values in enumerate(steps):
            grid[: len(values), j] = values
        return grid

    @cached_property
    def _sloping(self) -> dict[int, int]:
        """The interactions of a number and a factor, and which side is the number."""
        labelled = {
            j: [self.design.parts[side].traits.has_levels for side in part.sides]
            for j, part in enumerate(self.terms)
        }
        return {j: sides.index(False) for j, sides in labelled.items() if sum(sides) == 1}

    @property
    def _is_even(self) -> bool:
        return self.facts.method == "rbf" or not self.predictor.is_uneven

    def _noise(self, x: np.ndarray) -> Noise:
        """NaN where a covariate is missing."""
        with np.errstate(divide="ignore"):
            x = self.design.applied(x)
        noise = self.noise_at(x if self._is_even else np.nan_to_num(x - self.origin, neginf=0))
        return noise._replace(factor=np.where(np.isnan(x).any(axis=1), np.nan, noise.factor))

    def _as_given(self, values: np.ndarray) -> np.ndarray:
        """From the response as it was fitted."""
        transform = self.facts.transform
        return TRANSFORMS[transform].undo(values) if transform else self._between_labels(values)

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
            number = self.design.parts[along]
            slopes[:, j] *= np.nan if number.sides or number.traits.has_levels else number.slope(x[:, along])
        return slopes
