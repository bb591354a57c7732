"""The log of the cross-validation score, and its slope in the logs of the bandwidths."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxrbf.data.inputs import Problem
from jaxrbf.problem import Controls, Rows, Settings
from jaxrbf.runtime.backends import Array, backend
from jaxrbf.tuning.methods import method
from jaxrbf.tuning.validation import Folds, Validation, validate, validate_in_numpy

_NUDGE = 0.01
_ROOM = 2.1  # a program serves bandwidths that are narrower by this factor


class Visit(NamedTuple):
    point: Float[np.ndarray, "terms"]  # the logs of the bandwidths, in their units
    value: Float[np.ndarray, ""]
    slope: Float[np.ndarray, "terms"]
    validation: Validation

    @property
    def score(self) -> float:
        return float(self.validation.score)

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.score) and np.isfinite(self.slope).all())


class ByDifferences(NamedTuple):
    """In NumPy, where many fits take less time than one compilation."""

    problem: Problem
    folds: Folds
    unit: Float[np.ndarray, "terms"]
    searched: Bool[np.ndarray, "terms"]

    def __call__(self, point: np.ndarray) -> Visit:
        here, *others = (
            validate_in_numpy(self.problem, self.unit * np.exp(point + nudge), self.folds)
            for nudge in (0, *_NUDGE * np.eye(len(point))[self.searched])
        )
        slope = np.zeros(len(point))
        with np.errstate(invalid="ignore"):
            slope[self.searched] = [(_log(other.score) - _log(here.score)) / _NUDGE for other in others]
        return Visit(point, _log(here.score), slope, here)


class ByGradient:
    """In JAX. The rows go to the device once, and the program changes only if a bandwidth outgrows it."""

    def __init__(self, problem: Problem, folds: Folds, unit: Float[np.ndarray, "terms"]) -> None:
        import jax

        self._problem, self._unit, self._narrowest = problem, unit, np.inf
        self.data = jax.device_put((unit, problem.rows, folds, problem.controls))

    def __call__(self, point: np.ndarray) -> Visit:
        import jax

        from jaxrbf.runtime.compiled import compiled

        point = point.astype(self._unit.dtype)
        if ((bandwidth := self._unit * np.exp(point)) < self._narrowest).any():
            self._narrowest = np.minimum(self._narrowest, bandwidth / _ROOM)
            self.settings = method(self._problem.options.method).for_folds(self._problem, self._narrowest)
        (value, found), slope = jax.device_get(
            compiled(_with_slope(), point, *self.data, settings=self.settings)
        )
        return Visit(point, value, slope, found)


def objective(
    point: Array, unit: Array, rows: Rows, folds: Folds, controls: Controls, settings: Settings
) -> tuple[Array, Validation]:
    """The log of the score, so that no step depends on the units of y."""
    validation = validate(unit * backend(point).xp.exp(point), rows, folds, controls, settings)
    return _log(validation.score), validation


@cache
def _with_slope() -> Any:
    import jax

    return jax.value_and_grad(objective, has_aux=True)


def _log(score: Array) -> Array:
    xp = backend(score).xp
    return xp.log(score + xp.finfo(score.dtype).tiny)
