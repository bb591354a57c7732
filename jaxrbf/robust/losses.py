"""The losses, as functions of a residual `u` in scales. Each computes with the library of its argument."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

BREAKDOWN_TUNING = 1.5476  # Tukey's constant for which mean rho = 1/2 at the standard normal


class _Tuned(NamedTuple):
    tuning: Any


class Loss(_Tuned):
    """A loss with its tuning constant. It is a pytree, so that a change of the constant compiles nothing."""

    efficient: ClassVar[float]  # the constant that gives 95% efficiency at the normal
    is_robust: ClassVar[bool] = True
    redescends: ClassVar[bool] = False  # a far row has no influence, and so the loss has local minima

    def rho(self, u: Any) -> Any:
        raise NotImplementedError

    def weight(self, u: Any) -> Any:
        """psi(u) / u, which is 1 at u = 0."""
        raise NotImplementedError

    def curvature(self, u: Any) -> Any:
        """psi'(u), which is 1 at u = 0."""
        raise NotImplementedError

    def mean_curvature(self) -> Any:
        """The mean of psi' at the standard normal, which is that of u psi. In the library of the constant."""
        return normal_mean(lambda u: u**2 * self.weight(u + 0 * self.tuning))


class Tukey(Loss):
    efficient = 4.685
    redescends = True

    def rho(self, u: Any) -> Any:
        inside = self._inside(u)
        return 1 - inside * inside**2

    def weight(self, u: Any) -> Any:
        return self._inside(u) ** 2

    def curvature(self, u: Any) -> Any:
        inside = self._inside(u)
        return inside * (5 * inside - 4)

    def _inside(self, u: Any) -> Any:
        """1 - (u / k)^2, and 0 beyond k. Clipping first keeps a huge u from overflowing."""
        return 1 - u.__array_namespace__().minimum(abs(u) * (1 / self.tuning), 1) ** 2


class Huber(Loss):
    efficient = 1.345

    def rho(self, u: Any) -> Any:
        core = u.__array_namespace__().minimum(abs(u), self.tuning)
        return core * (2 * abs(u) - core)

    def weight(self, u: Any) -> Any:
        return self.tuning / u.__array_namespace__().maximum(abs(u), self.tuning)

    def curvature(self, u: Any) -> Any:
        return (abs(u) <= self.tuning).astype(u.dtype)


class Squared(Loss):
    efficient = 1.0
    is_robust = False

    def rho(self, u: Any) -> Any:
        return u**2

    def weight(self, u: Any) -> Any:
        return u.__array_namespace__().ones_like(u)

    curvature = weight


LOSSES: dict[str, type[Loss]] = {"tukey": Tukey, "huber": Huber, "squared": Squared}


def normal_mean(function: Callable[[np.ndarray], Any]) -> Any:
    """The mean of an even function over the standard normal: a float, unless its values are JAX's."""
    u = (np.arange(800) + 0.5) / 100
    density = np.exp(-(u**2) / 2)
    mean = function(u) @ density / density.sum()
    return float(mean) if isinstance(mean, np.generic) else mean
