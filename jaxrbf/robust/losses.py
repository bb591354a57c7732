"""The losses, as functions of a residual `u` in scales and a tuning constant `k`.

Each computes with the library of its argument, JAX or NumPy.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Function = Callable[[Any, Any], Any]


class Loss(NamedTuple):
    """`weight` is psi(u) / u and `curvature` is psi'(u), both 1 at u = 0."""

    rho: Function
    weight: Function
    curvature: Function
    tuning: float  # the constant that gives 95% efficiency at the normal


def _inside(u: Any, k: Any) -> Any:
    """1 - (u / k)^2, and 0 beyond k. Clipping first keeps a huge u from overflowing."""
    return 1 - u.__array_namespace__().minimum(abs(u) * (1 / k), 1) ** 2


def _huber_rho(u: Any, k: Any) -> Any:
    core = u.__array_namespace__().minimum(abs(u), k)
    return core * (2 * abs(u) - core)


TUKEY = Loss(
    rho=lambda u, k: 1 - (inside := _inside(u, k)) * inside**2,
    weight=lambda u, k: _inside(u, k) ** 2,
    curvature=lambda u, k: (inside := _inside(u, k)) * (5 * inside - 4),
    tuning=4.685,
)
HUBER = Loss(
    rho=_huber_rho,
    weight=lambda u, k: k / u.__array_namespace__().maximum(abs(u), k),
    curvature=lambda u, k: (abs(u) <= k).astype(u.dtype),
    tuning=1.345,
)
SQUARED = Loss(
    rho=lambda u, k: u**2,
    weight=lambda u, k: u.__array_namespace__().ones_like(u),
    curvature=lambda u, k: u.__array_namespace__().ones_like(u),
    tuning=1.0,
)

BREAKDOWN_TUNING = 1.5476  # Tukey's constant for which mean rho = 1/2 at the standard normal
LOSSES = {"tukey": TUKEY, "huber": HUBER, "squared": SQUARED}


def normal_mean(function: Callable[[np.ndarray], Any]) -> Any:
    """The mean of an even function over the standard normal: a float, unless its values are JAX's."""
    u = (np.arange(800) + 0.5) / 100
    density = np.exp(-(u**2) / 2)
    mean = function(u) @ density / density.sum()
    return float(mean) if isinstance(mean, np.generic) else mean


def stiffness(loss: Loss, tuning: Any) -> Any:
    """The mean of psi' at the standard normal, which is that of u psi."""
    return normal_mean(lambda u: u**2 * loss.weight(u + 0 * tuning, tuning))  # in the library of `tuning`
