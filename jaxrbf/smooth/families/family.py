"""What the rest of the package may ask of a family. A family is a pytree of its loss and its parameters."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float

from jaxrbf.problem import Rows
from jaxrbf.robust.losses import Loss
from jaxrbf.runtime.backends import Array
from jaxrbf.smooth.algebra.blocks import Basis
from jaxrbf.smooth.distribution import Distribution
from jaxrbf.smooth.terms.term import Roughening
from jaxrbf.smooth.working import Batch, Estimate, Noise, WeighedRows, Working

CORE_ENDS = np.full(2, 3.3, np.float32)  # scales below the fit and above it


class Units(NamedTuple):
    """The response on the scale of the link = centre + spread x standard y."""

    centre: Any
    spread: Any
    limit: Any  # of standard y, and of a far row's place: beyond it, sums would lose the rest


class Family:
    """A subclass is also a named tuple, whose fields are `loss`, `least` and its own parameters."""

    loss: Loss
    least: Float[Array, ""]  # the least scale
    step: Any = 0.0  # of the lattice on which the response lies
    is_labels: Any = np.False_  # every row is one label
    flips: Any = 0.0  # the chance that an otherwise certain label is wrong
    noise_ends: Any = CORE_ENDS  # about where rows stop being near, for the dispersion model

    link_name: ClassVar[str] = ""
    takes: ClassVar[str] = "numbers"  # in the message that refuses a response
    stored: ClassVar[dict[str, str]] = {}  # each array of the model file, and the field that it holds
    is_discrete: ClassVar[bool] = False  # rows may hold next to no information, and a link may be infinite
    has_trials: ClassVar[bool] = False  # the sample weights of shares are their trials
    noise_may_vary: ClassVar[bool] = False  # it has the dispersion model of dispersion.py
    levels_off: ClassVar[bool] = False  # its curves stay level beyond the good rows, lest the mean explode
    most_steps: ClassVar[float] = np.inf  # that one factorisation may serve
    far_step: ClassVar[float] = np.inf  # of the fitted values, beyond which the scale may not rise
    roughening: ClassVar[Roughening]  # of a curve's prior, for its bands

    # The response.

    @staticmethod
    def admits(y: Array) -> Bool[Array, "rows"]:
        """Whether each value is in its range, which must hold 1."""
        return y == y

    @classmethod
    def refused(cls, y: np.ndarray, is_weighted: bool) -> tuple[Bool[np.ndarray, "rows"], str]:
        """The values that a caller may not give, and what it takes instead."""
        return ~cls.admits(y), cls.takes

    @staticmethod
    def linked(y: Array, trials: Any) -> Array:
        """About the link at which y is the mean."""
        return y

    @staticmethod
    def mean(link: Array) -> Array:
        return link

    # The fit, in the order of the calls.

    @staticmethod
    def mean_curvature(loss: Loss) -> Any:
        """Of the loss as it applies it. The penalty is multiplied by this."""
        return 1.0

    @classmethod
    def for_response(
        cls, loss: Loss, rows: Rows, y: Array, column: Distribution, offset: Any
    ) -> tuple[Units, Self]:
        """Its units and first parameters. `y` is `linked`, less the offset, and `column` describes it."""
        raise NotImplementedError

    def observed(self, rows: Rows, offset: Any) -> Any:
        """What it needs of the rows besides standard y. Their link is the offset plus the terms."""
        return ()

    def for_observations(self, count: Float[Array, ""]) -> Self:
        """For rows that are worth so many independent ones."""
        return self

    def tells_scale(self, batch: Batch) -> Any:
        """Which rows have a say in the scale and in the dispersion model."""
        return True

    def at(self, scale: Float[Array, ""], is_exact: Any) -> Self:
        """With the dispersion of this scale. Unless `is_exact`, what is costly may lag a round."""
        return self

    def tuned(self, tuning: Float[Array, ""]) -> Self:
        """With this constant in its loss."""
        raise NotImplementedError

    def working(self, batch: Batch, estimate: Estimate, fitted: Array, noise: Noise) -> Working:
        raise NotImplementedError

    @property
    def has_known_variance(self) -> bool:
        """Whether the rows' variance is taken from the model, and not from their scores."""
        return False

    @property
    def ridge(self) -> Any:
        """A penalty on every function of the first block."""
        return 0.0

    def scale_sums(self, working: Any) -> Any:
        """The sums over these rows that `scale_step` needs."""
        raise NotImplementedError

    def scale_step(self, sums: Any, df_per_row: Array, scale: Array) -> Float[Array, ""]:
        """A Newton step for the log of the scale, which is 0 where its equation holds."""
        raise NotImplementedError

    def choice_sums(self, working: Any) -> Any:
        """The sums over these rows that `with_choices` needs."""
        return ()

    def with_choices(
        self, sums: Any, working: Any, groups: Basis, df_per_row: Array, has_rejected: Array
    ) -> Self:
        """With new choices about its dispersion, for a round. `groups` are the dispersion model's."""
        return self

    def has_settled(self, before: Self) -> Any:
        return np.True_

    def finished(self, rows: Callable[[], WeighedRows]) -> Self:
        """With what is estimated after the fit."""
        return self

    # The fitted model.

    def unit(self, scale: Any) -> Any:
        """In which a finished fit is weighed again, and its covariance is kept."""
        return scale

    @property
    def allows_autocorrelation(self) -> bool:
        """In its bands and tests."""
        return True

    def predicted(self, link: np.ndarray) -> np.ndarray:
        """The mean at any link, even an infinite one."""
        return link

    def reported_dispersion(self, scale: Any) -> Any:
        return scale**2

    def deviation(self, link: Array, noise: Noise) -> Array:
        """Of a good row, in the response's units."""
        raise NotImplementedError

    def interval(self, link: np.ndarray, noise: Noise, error: np.ndarray, deviates: np.ndarray) -> np.ndarray:
        """Rows x 2: a good row's limits at two standard deviates, if its link has this standard error."""
        raise NotImplementedError

    def summary_line(self, labels: tuple) -> str:
        """What follows its name in a summary."""
        return ""
