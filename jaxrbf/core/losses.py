"""The losses, as functions of a residual `u` in scales and a tuning constant `k`."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


class Loss(NamedTuple):
    """`weight` is psi(u) / u and `curvature` is psi'(u), both 1 at u = 0."""

    rho: Callable[[Array, ArrayLike], Array]
    weight: Callable[[Array, ArrayLike], Array]
    curvature: Callable[[Array, ArrayLike], Array]
    tuning: float  # the constant that gives 95% efficiency at the normal


def _inside(u: Array, k: ArrayLike) -> Array:
    """1 - (u / k)^2, and 0 beyond k. Clipping first keeps a huge u from overflowing."""
    return 1 - jnp.clip(u / k, -1, 1) ** 2


def _huber_rho(u: Array, k: ArrayLike) -> Array:
    core = jnp.minimum(jnp.abs(u), k)
    return core * (2 * jnp.abs(u) - core)


TUKEY = Loss(
    rho=lambda u, k: 1 - _inside(u, k) ** 3,
    weight=lambda u, k: _inside(u, k) ** 2,
    curvature=lambda u, k: _inside(u, k) * (5 * _inside(u, k) - 4),
    tuning=4.685,
)
HUBER = Loss(
    rho=_huber_rho,
    weight=lambda u, k: k / jnp.maximum(jnp.abs(u), k),
    curvature=lambda u, k: (jnp.abs(u) <= k).astype(u.dtype),
    tuning=1.345,
)
SQUARED = Loss(
    rho=lambda u, k: u**2,
    weight=lambda u, k: jnp.ones_like(u),
    curvature=lambda u, k: jnp.ones_like(u),
    tuning=1.0,
)

LOSSES = {"tukey": TUKEY, "huber": HUBER, "squared": SQUARED}
