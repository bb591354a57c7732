"""Sliced inverse regression: the principal components of the centres of slices of the rows."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxrbf.companions.multivariate.moments import Data, mean_and_covariance, product, whitener

_NEAREST = 1e-10  # a row closer than this to a spatial median counts as this far
_TOLERANCE = 1e-10
_MAX_STEPS = 2000

Components = tuple[Float[Array, "columns"], Float[Array, "directions columns"]]


def _means(
    z: Float[Array, "rows columns"], weights: Float[Array, "rows"], labels: Int[Array, "rows"], slices: int
) -> Float[Array, "slices columns"]:
    totals = jax.ops.segment_sum(weights, labels, slices)[:, None]
    return jax.ops.segment_sum(weights[:, None] * z, labels, slices) / jnp.where(totals > 0, totals, 1)


def _spatial_medians(
    z: Float[Array, "rows columns"], count: Float[Array, "rows"], labels: Int[Array, "rows"], slices: int
) -> Float[Array, "slices columns"]:
    """Weiszfeld's iteration, in all slices at once."""

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        centres, _, steps = state
        distances = jnp.linalg.norm(z - centres[labels], axis=1)
        moved = _means(z, count / jnp.maximum(distances, _NEAREST), labels, slices)
        return moved, jnp.max(jnp.abs(moved - centres)), steps + 1

    start = (_means(z, count, labels, slices), jnp.array(jnp.inf), jnp.array(0))
    return lax.while_loop(lambda state: (state[1] > _TOLERANCE) & (state[2] < _MAX_STEPS), step, start)[0]


def sliced_components(
    data: Data,
    labels: Int[Array, "rows"],
    scatter: Float[Array, "columns columns"] | None,
    slices: int,
) -> Components:
    """Eigenvalues, largest first, and their directions in the coordinates of x.

    Classical with no scatter. Given a robust scatter, it standardises by that and takes spatial medians.
    """
    mean, covariance = mean_and_covariance(data.x, data.count)
    matrix = whitener(covariance if scatter is None else scatter)
    z = product(matrix, data.x - mean[:, None]).T
    centres = (_means if scatter is None else _spatial_medians)(z, data.count, labels, slices)
    _, between = mean_and_covariance(centres.T, jax.ops.segment_sum(data.count, labels, slices))
    values, vectors = jnp.linalg.eigh(between)
    return jnp.maximum(values[::-1], 0), product(vectors[:, ::-1].T, matrix)
