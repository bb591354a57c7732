"""A curve's basis: a polynomial of its degree d, plus the cosines cos(k pi z - d pi / 2) for k = 1, 2, ...

The cosines' derivatives of order d + 1 are orthogonal, so the integral of that derivative's square is a
diagonal penalty. It is (k / cutoff)^(2d + 2) for cosine k, which makes `cutoff` the cosine that is halved.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxrbf.runtime.backends import Array, backend


def cutoff(degree: Any, span: Any) -> Any:
    """Matched to a local polynomial whose biweight kernel has this half-width. It is its own inverse."""
    return (0.7 + 0.41 * degree + 0.08 * (degree == 0)) / span


def frequencies(index: Any, degree: Any, periodic: bool) -> Any:
    """k for the function with this index, or 0 for a power. Periodic ones are even: a sine and a cosine."""
    return index + index % 2 + 0 * degree if periodic else (index - degree).clip(0)


def phases(nodes: int) -> Float[np.ndarray, "nodes"]:
    """Of a periodic table, which begins and ends half a step beyond the period."""
    return (np.arange(nodes) - 0.5) / (nodes - 2)


@lru_cache(maxsize=16)
def cosine_basis(
    size: int, nodes: int, degrees: tuple[int, ...], periodic: bool = False
) -> Float[np.ndarray, "degrees size nodes"]:
    """At evenly spaced z, each with mean square 1: the constant, the powers and the cosines."""
    if periodic:
        index = np.arange(size)[:, None]
        angle = np.pi * (frequencies(index, 0, periodic) * phases(nodes) - index % 2 / 2)
        return np.broadcast_to(np.where(index > 0, 2**0.5 * np.cos(angle), 1), (len(degrees), size, nodes))
    z, tables = np.linspace(0, 1, nodes), np.empty((len(degrees), size, nodes))
    circle = np.sqrt(2) * np.cos(np.pi * np.arange(2 * nodes - 2) / (nodes - 1))
    t = 2 * z - 1
    legendre = np.array([t**0, 3**0.5 * t, 5**0.5 * (3 * t**2 - 1) / 2, 7**0.5 * (5 * t**3 - 3 * t) / 2])
    for table, degree in zip(tables, degrees, strict=True):
        steps = np.arange(1, size - degree)[:, None] * np.arange(nodes) - degree * (nodes // 2)
        table[: degree + 1], table[degree + 1 :] = legendre[: degree + 1], circle[steps & (len(circle) - 1)]
    return tables


@lru_cache(maxsize=4)
def demmler_reinsch(nodes: int) -> tuple[Float[np.ndarray, "size nodes"], Float[np.ndarray, "size"]]:
    """Functions after the constant that are orthonormal, with a diagonal penalty; and their frequencies.

    These are Demmler and Reinsch's at degree 2. Their products have a diagonal penalty too.
    """
    size, degree = nodes // 2 + 1, 2
    functions = cosine_basis(size, nodes, (degree,))[0]
    penalty = frequencies(np.arange(size), degree, False) ** (2.0 * degree + 2)
    lower = np.linalg.cholesky(functions @ functions.T / nodes + 1e-13 * np.eye(size))
    functions = np.linalg.solve(lower, functions)
    scaled = lower[degree + 1 :, degree + 1 :] / penalty[degree + 1 :, None] ** 0.5
    functions[degree + 1 :] = np.linalg.svd(scaled)[2] @ functions[degree + 1 :]
    return functions[1:] * np.sign(functions[1:, -1:]), np.arange(size - 1.0)


def cosine_products(diagonal: Array, beside: Array, size: int, degrees: tuple[int, ...]) -> Array:
    """The Gram matrices of the functions after the last power, given the nodes' own tridiagonal one.

    The product of two cosines is a sum of two, so the rows enter only through a few moments.
    """
    ops = backend(diagonal)
    cosines, index, factors = _moments(size, diagonal.shape[-1], degrees, diagonal.dtype)
    moments = ops.xp.concatenate([diagonal @ cosines[0], beside @ cosines[1]], axis=-1)
    return sum(ops.take(moments, place) * factor for place, factor in zip(index, factors, strict=True))


@lru_cache(maxsize=16)
def _moments(size: int, nodes: int, degrees: tuple[int, ...], dtype: Any) -> tuple[Any, ...]:
    circle = np.cos(np.pi / 2 * np.arange(4 * nodes - 4) / (nodes - 1)).astype(dtype)
    places: Any = np.arange(2 * nodes, dtype=np.int32).reshape(-1, 2).T  # the nodes, and their midpoints
    cosines = circle[places[..., None] * np.arange(2 * size, dtype=np.int32) & (len(circle) - 1)]
    degree: Any = np.array(degrees, np.int32)[:, None, None]
    frequency = np.arange(max(degrees) + 1, size, dtype=np.int32) - degree
    apart = abs(frequency - frequency.mT)
    together = frequency + frequency.mT
    sign = ((-1) ** degree).astype(dtype)
    index = apart, together, 2 * size + apart, 2 * size + together
    return cosines, index, (sign**2, sign, 2 * circle[together], 2 * sign * circle[apart])


def error_spectrum(
    autocorrelation: Float[Array, "terms"], distinct: Array, k: Array
) -> Float[Array, "terms cosines"]:
    """The variance of autoregressive errors' score on each cosine, over that of independent errors."""
    xp, rho = backend(autocorrelation).xp, autocorrelation[:, None]
    angle = np.pi * xp.minimum(k / distinct[:, None].astype(rho.dtype), 1)
    return (1 - rho**2) / ((1 - rho) ** 2 + 4 * rho * xp.sin(angle / 2) ** 2)
