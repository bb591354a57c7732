"""Weighted cross products, and the linear algebra on them."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Float

from jaxrbf.runtime.mapping import by_platform

BLOCK = 2048  # rows that stay in cache; longer data are padded to a multiple
WILD = 1e100  # far beyond any scale, and still safe to square
_RIDGE = 1e-14

product = partial(jnp.matmul, precision="highest")


class Data(NamedTuple):
    x: Float[Array, "columns rows"]
    count: Float[Array, "rows"]  # type: ignore[assignment]  # it hides tuple.count
    y: Float[Array, "rows"] | None = None
    untied: Float[Array, "rows"] | None = None

    @property
    def scale_count(self) -> Float[Array, "rows"]:
        """Each row's count in the scale."""
        return self.count if self.untied is None else self.untied


def gram(x: Float[Array, "columns rows"], weights: Float[Array, "rows"]) -> Float[Array, "columns columns"]:
    """The sum over the rows of weight * x x'."""
    columns, rows = x.shape
    if rows <= BLOCK:
        return product(x * weights, x.T)

    def add(index: Array, total: Array) -> Array:
        block = partial(lax.dynamic_slice_in_dim, start_index=index * BLOCK, slice_size=BLOCK, axis=-1)
        return total + gram(block(x), block(weights))

    def side_by_side() -> Array:
        """A single product with so small a result would keep only a few of an accelerator's cores busy."""
        blocks = x.reshape(columns, -1, BLOCK), weights.reshape(-1, BLOCK)
        return jax.vmap(gram, (1, 0))(*blocks).sum(axis=0)

    zeros = jnp.zeros((columns, columns), x.dtype)
    return by_platform(lambda: lax.fori_loop(0, rows // BLOCK, add, zeros), side_by_side)


def cholesky(matrix: Float[Array, "columns columns"]) -> Float[Array, "columns columns"]:
    """The lower factor. A ridge of rounding size keeps it finite where weights of 0 leave no rank."""
    return jnp.linalg.cholesky(matrix + jnp.diag(_RIDGE * jnp.diag(matrix) + WILD**-2))


def solve(matrix: Float[Array, "columns columns"], right: Float[Array, "columns ..."]) -> Array:
    return cho_solve((cholesky(matrix), True), right)


def whitener(scatter: Float[Array, "columns columns"]) -> Float[Array, "columns columns"]:
    """The lower triangular W with W scatter W' = I."""
    return solve_triangular(cholesky(scatter), jnp.eye(len(scatter), dtype=scatter.dtype), lower=True)


def leverages(x: Float[Array, "columns rows"], weights: Float[Array, "rows"]) -> Float[Array, "rows"]:
    """The diagonal of weighted least squares' hat matrix."""
    matrix, size = whitener(gram(x, weights)), min(BLOCK, len(weights))

    def squares(rows: Array) -> Array:
        return product(jnp.ones(len(x)), product(matrix, rows) ** 2)

    def by_block() -> Array:
        starts = jnp.arange(0, len(weights), size)
        return lax.map(
            lambda start: squares(lax.dynamic_slice_in_dim(x, start, size, axis=1)), starts
        ).ravel()

    return weights * by_platform(by_block, lambda: squares(x))


def mean_and_covariance(
    x: Float[Array, "columns rows"], weights: Float[Array, "rows"]
) -> tuple[Float[Array, "columns"], Float[Array, "columns columns"]]:
    shares = weights / jnp.sum(weights)
    mean = product(x, shares)
    return mean, gram(x - mean[:, None], shares)
