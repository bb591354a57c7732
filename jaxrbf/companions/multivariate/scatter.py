"""The model behind the S-estimate of location and scatter."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxrbf.companions.multivariate.moments import Data, mean_and_covariance, product, whitener
from jaxrbf.companions.multivariate.s_estimates import SModel


class Ellipsoid(NamedTuple):
    centre: Float[Array, "columns"]
    whitener: Float[Array, "columns columns"]  # of determinant 1, so that the scale alone sets the volume


def _distances(data: Data, shape: Ellipsoid) -> Float[Array, "rows"]:
    return jnp.linalg.norm(product(shape.whitener, data.x - shape.centre[:, None]), axis=0)


def _reweighted(data: Data, _: Ellipsoid, weights: Float[Array, "rows"]) -> Ellipsoid:
    centre, covariance = mean_and_covariance(data.x, weights)
    matrix = whitener(covariance)
    return Ellipsoid(centre, matrix * jnp.exp(-jnp.mean(jnp.log(jnp.diag(matrix)))))


SCATTER = SModel(
    adds_constant=True,
    origin=lambda data: Ellipsoid(jnp.zeros(len(data.x)), jnp.eye(len(data.x))),
    misfit=_distances,
    refit=_reweighted,
)
