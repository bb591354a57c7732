"""The covariance of a regression M-estimate, which holds whether or not the noise is constant."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxrbf.companions.multivariate.moments import Data, gram, leverages, product, solve
from jaxrbf.robust.losses import Loss, Tukey


class ScaleEquation(NamedTuple):
    """The scale made the mean of Tukey's rho of these residuals a constant."""

    residuals: Float[np.ndarray, "rows"]
    bend: float  # Tukey's constant, in the units of y


def sandwich(
    data: Data, errors: Float[Array, "rows"], loss: Loss, scale: ScaleEquation | None
) -> Float[Array, "columns columns"]:
    """The sandwich of the equations sum psi(r) x = 0, and of the scale's if there is one.

    That is the covariance of Croux, Dhaene and Hoorelbeke (2003) for independent errors. The loss's
    constant is in the units of y.
    """
    x, weights = data.x, data.count * loss.weight(errors)
    psi, slopes = weights * errors, data.count * loss.curvature(errors)
    # A row of leverage h has pulled the fit to itself, and its residual shows only 1 - h of its noise.
    # The average row stands in for the rest: otherwise a level with one row would seem to have no error.
    leverage = leverages(x, weights)
    kept = jnp.sum(weights > 0)
    bread = gram(x, slopes + leverage * (jnp.sum(slopes) / kept - slopes))
    meat = gram(x, psi**2 + leverage * jnp.sum(psi**2) / jnp.maximum(kept - len(x), 1))
    if scale is None:
        return solve(bread, solve(bread, meat).T)

    # Solve the scale's equation for the change in log scale, and put that into the others.
    rho = Tukey(scale.bend).rho(scale.residuals)
    excess = data.scale_count * (rho - jnp.average(rho, weights=data.scale_count))
    scale_weights = Tukey(scale.bend).weight(scale.residuals)
    rho_slopes = 6 * data.scale_count * scale_weights * scale.residuals / scale.bend**2
    drift = product(x, slopes * errors) / jnp.sum(rho_slopes * scale.residuals)
    bread -= jnp.outer(drift, product(x, rho_slopes))  # which is 0 at an S-estimate
    cross = jnp.outer(drift, product(x, psi * excess))
    meat += jnp.sum(excess**2) * jnp.outer(drift, drift) - cross - cross.T
    return jnp.linalg.solve(bread, jnp.linalg.solve(bread, meat).T)
