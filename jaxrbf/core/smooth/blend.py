"""The blended local polynomial smoother, as a small matrix.

At each knot u_k a polynomial p_k is fitted with kernel weights K_k that sum to 1 over the knots, and
the smooth is sum_k K_k(z) p_k(z). Over the evenly weighted range 0..1 this is a symmetric operator S
with eigenvalues in 0..1, and the smooth of f is the g that minimises |f - g|^2 + g'(S^-1 - I)g. The
second part is the local polynomials' disagreement with their blend. A fit puts the rows' loss in place
of the first part, so a window in effect widens where rows are sparse, and an empty one does no harm.

Curves are written in a basis whose column 0 is a covariate's `excess` and whose other columns are
orthonormal cubic splines: 1, z, z^2, z^3, and then ever rougher ones.

Functions take `xp`, NumPy or jax.numpy, because the automatic candidates are constants of a program
and the covariance is computed on the host.
"""

from functools import cache
from typing import Any

import jax.numpy as jnp
import numpy as np

MAX_DEGREE = 3


def finest(size: int, degree: Any) -> Any:
    """The least bandwidth, as a share of the range, that a basis of this size resolves."""
    return 0.8 * (degree + 1 + (degree == 0)) / size


def _splines(z: Any, count: int, xp: Any) -> Any:
    distance = xp.abs(z[..., None] * (count - 3) + 1 - xp.arange(count, dtype=z.dtype))
    outer, inner = xp.maximum(2 - distance, 0), xp.maximum(1 - distance, 0)
    return (outer * outer * outer - 4 * inner * inner * inner) / 6


def _grid(size: int) -> np.ndarray:
    return (np.arange(2 * size) + 0.5) / (2 * size)


@cache
def _rotation(size: int) -> np.ndarray:
    """From B-splines to the orthonormal basis."""
    grid = _grid(size)
    splines = _splines(grid, size - 1, np) / np.sqrt(len(grid))
    orthonormal, triangle = np.linalg.qr(splines)
    roughness = np.diff(np.linalg.inv(triangle), MAX_DEGREE + 1, axis=0)
    rough = np.linalg.svd(roughness, full_matrices=False)[2][::-1].T
    polynomials = np.linalg.qr(np.vander(grid, MAX_DEGREE + 1, increasing=True))[0]
    return np.linalg.solve(triangle, np.hstack([orthonormal.T @ polynomials, rough]))


def basis(z: Any, excess: Any, size: int, xp: Any = jnp) -> Any:
    """The functions at z, along a new last axis."""
    splines = _splines(z, size - 1, xp) @ _rotation(size).astype(z.dtype)
    return xp.concatenate([excess[..., None], splines], axis=-1)


def smoother(bandwidth: Any, degree: Any, size: int, xp: Any = jnp) -> Any:
    """S in the basis, size x size, for a half-width given as a share of the range."""
    dtype = bandwidth.dtype
    grid = _grid(size)
    on_grid = (_splines(grid, size - 1, np) @ _rotation(size) / np.sqrt(len(grid))).astype(dtype)
    offset = (grid - np.linspace(0, 1, size + 1)[:, None]).astype(dtype)
    root = xp.maximum(1 - (offset / bandwidth) ** 2, 0)  # the root of the biweight kernel
    root = root / xp.sqrt(xp.sum(root**2, axis=0))

    # Each window's orthonormal polynomials, by their three-term recurrence.
    windows: list[Any] = []
    for power in range(MAX_DEGREE + 1):
        now = windows[-1] * offset if power else root
        for earlier in windows[-2:]:
            now = now - earlier * xp.sum(earlier * now, axis=1, keepdims=True)
        windows.append(now / xp.sqrt(xp.sum(now**2, axis=1, keepdims=True) + 1e-30))
    wanted = (xp.arange(MAX_DEGREE + 1) <= degree)[:, None, None]
    fits = (xp.stack(windows) * wanted * root).reshape(-1, len(grid)) @ on_grid
    blended = xp.pad(fits.T @ fits, (1, 0))

    # The excess and the polynomials up to the degree pass unchanged: say so without rounding error.
    free = xp.arange(size) <= degree + 1
    return xp.where(free | free[:, None], xp.eye(size, dtype=dtype), blended)
