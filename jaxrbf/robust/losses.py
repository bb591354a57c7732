"""The losses, as functions of a residual `u` in scales and a tuning constant `k`.

Each computes with the library of its argument, JAX or NumPy.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike

Function = Callable[[Any, ArrayLike], Any]


class Loss(NamedTuple):
    """`weight` is psi(u) / u and `curvature` is psi'(u), both 1 at u = 0."""

    rho: Function
    weight: Function
    curvature: Function
    tuning: float  # the constant that gives 95% efficiency at the normal


def _inside(u: Any, k: ArrayLike) -> Any:
    """1 - (u / k)^2, and 0 beyond k. Clipping first keeps a huge u from overflowing."""
    return 1 - (u / k).clip(-1, 1) ** 2


def _huber_rho(u: Any, k: ArrayLike) -> Any:
    core = u.__array_namespace__().minimum(abs(u), k)
    return core * (2 * abs(u) - core)


TUKEY = Loss(
    rho=lambda u, k: 1 - _inside(u, k) ** 3,
    weight=lambda u, k: _inside(u, k) ** 2,
    curvature=lambda u, k: _inside(u, k) * (5 * _inside(u, k) - 4),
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

LOSSES = {"tukey": TUKEY, "huber": HUBER, "squared": SQUARED}


def normal_mean(function: Function, tuning: float) -> float:
    """The mean of `function` over the standard normal."""
    u = np.linspace(-8, 8, 32001)
    return float(np.average(function(u, tuning), weights=np.exp(-(u**2) / 2)))
