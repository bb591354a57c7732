"""A curve's basis: a polynomial of its degree d, plus the waves cos(k pi z - d pi / 2) for k = 1, 2, ...

The waves' derivatives of order d + 1 are orthogonal, so the integral of that derivative's square is a
diagonal penalty. It is (k / cutoff)^(2d + 2) for wave k, which makes `cutoff` the wave that is halved.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxrbf.runtime.backends import Array, backend


def cutoff(degree: Any, share: Any) -> Any:
    """Matched to a local polynomial whose biweight kernel has this half-width. It is its own inverse."""
    return (0.7 + 0.41 * degree + 0.08 * (degree == 0)) / share


@lru_cache(maxsize=16)
def waves(size: int, nodes: int, degrees: tuple[int, ...]) -> Float[np.ndarray, "degrees size nodes"]:
    """At evenly spaced z, each with mean square 1: the constant, the powers and the waves."""
    z, tables = np.linspace(0, 1, nodes), np.empty((len(degrees), size, nodes))
    circle = np.sqrt(2) * np.cos(np.pi * np.arange(2 * nodes - 2) / (nodes - 1))
    t = 2 * z - 1
    legendre = np.array([t**0, 3**0.5 * t, 5**0.5 * (3 * t**2 - 1) / 2, 7**0.5 * (5 * t**3 - 3 * t) / 2])
    for table, degree in zip(tables, degrees, strict=True):
        steps = np.arange(1, size - degree)[:, None] * np.arange(nodes) - degree * (nodes // 2)
        table[: degree + 1], table[degree + 1 :] = legendre[: degree + 1], circle[steps & (len(circle) - 1)]
    return tables


def wave_products(diagonal: Array, beside: Array, size: int, degrees: tuple[int, ...]) -> Array:
    """The Gram matrices of the functions after the last power, given the nodes' own tridiagonal one.

    The product of two waves is the sum of two cosines, so the rows enter only through a few moments.
    """
    ops = backend(diagonal)
    cosines, index, factors = _moments(size, diagonal.shape[-1], degrees, diagonal.dtype)
    moments = ops.xp.concatenate([diagonal @ cosines[0], beside @ cosines[1]], axis=-1)
    return sum(ops.take(moments, own) * factor for own, factor in zip(index, factors, strict=True))


@lru_cache(maxsize=16)
def _moments(size: int, nodes: int, degrees: tuple[int, ...], dtype: Any) -> tuple[Any, ...]:
    circle = np.cos(np.pi / 2 * np.arange(4 * nodes - 4) / (nodes - 1)).astype(dtype)
    places: Any = np.arange(2 * nodes, dtype=np.int32).reshape(-1, 2).T  # the nodes, and their midpoints
    cosines = circle[places[..., None] * np.arange(2 * size, dtype=np.int32) & (len(circle) - 1)]
    degree: Any = np.array(degrees, np.int32)[:, None, None]
    wave = np.arange(max(degrees) + 1, size, dtype=np.int32) - degree
    apart, together, sign = abs(wave - wave.mT), wave + wave.mT, ((-1) ** degree).astype(dtype)
    index = apart, together, 2 * size + apart, 2 * size + together
    return cosines, index, (sign**2, sign, 2 * circle[together], 2 * sign * circle[apart])
