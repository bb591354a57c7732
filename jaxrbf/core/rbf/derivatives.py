"""How a converged fit responds to its inputs.

A window's polynomial solves sum_i K_i weight_i psi(u_i) z_i^j = 0. One Newton step on those equations leaves
it where it is and has its derivative, so a sweep of such steps is the update whose fixed point is
differentiated.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxrbf.core.implicit import differentiable_fixed_point
from jaxrbf.core.rbf.polynomials import Tuned, solve_moments
from jaxrbf.core.rbf.windows import coordinate, kernel, polynomial, unit_of

_BATCH_ELEMENTS = 2**17
_KEPT_ELEMENTS = 2**22  # up to here a term's smoother matrix is kept during a linear solve


class Term(NamedTuple):
    x: Float[Array, "rows"]
    response: Float[Array, "rows"]  # the partial residuals, in scales
    bandwidth: Float[Array, ""]
    degree: Int[Array, ""]


class Local(NamedTuple):
    """The converged polynomial at each of some points, in the coordinate of its tile."""

    value: Float[Array, "points"]  # NaN for an empty window
    centre: Float[Array, "points"]
    coefficients: Float[Array, "powers points"]


def linearised(
    term: Term, fits: Local, points: Float[Array, "points"], weight: Float[Array, "rows"], stage: Tuned
) -> Float[Array, "points"]:
    """The values of `fits` after a Newton step: unchanged, but with their first derivatives."""
    unit = unit_of(lax.stop_gradient(term.bandwidth))
    x, reach, powers = term.x / unit, (term.bandwidth / unit) ** 2, len(fits.coefficients)
    response = lax.stop_gradient(term.response)

    def at(window: tuple[Array, Array, Array]) -> Array:
        point, centre, coefficients = window
        z, own = coordinate(x, centre, powers - 1), coordinate(point, centre, powers - 1)
        u = response - polynomial(coefficients, z)
        near = kernel(jnp.clip(x - point, -2, 2), reach) * weight
        curvature, fixed_z, fixed_own = lax.stop_gradient(
            (near * stage.loss.curvature(u, stage.tuning), z, own)
        )
        moments = [jnp.sum(curvature * fixed_z**power) for power in range(2 * powers - 1)]
        leverage = polynomial(solve_moments(moments, [fixed_own**j for j in range(powers)], term.degree), z)
        direct = jnp.sum(near * u * stage.loss.weight(u, stage.tuning) * leverage)
        # The response has a term of its own, so that a linear solve repeats only this one product.
        through_response = lax.stop_gradient(curvature * leverage) @ (term.response - response)
        return polynomial(coefficients, own) + direct + through_response

    size = len(points)
    batches = -(-size * len(x) // _BATCH_ELEMENTS)
    windows = jnp.where(jnp.isnan(fits.value), 0, points) / unit, fits.centre, fits.coefficients.T
    index = jnp.minimum(jnp.arange(size + -size % batches), size - 1).reshape(batches, -1)
    batch = jax.vmap(at) if size * len(x) <= _KEPT_ELEMENTS else jax.checkpoint(jax.vmap(at))
    with jax.default_matmul_precision("highest"):
        return lax.map(batch, jax.tree.map(lambda field: field[index], windows)).ravel()[:size]


def centred(curves: Float[Array, "*terms rows"], count: Float[Array, "rows"]) -> tuple[Array, Array]:
    """The curves less their means, and those means."""
    means = jnp.sum(curves * count, axis=-1) / count.sum()
    return curves - means[..., None], means


def differentiable_curves(
    terms: Term, fits: Local, count: Float[Array, "rows"], prob: Float[Array, "rows"], stage: Tuned
) -> Float[Array, "terms rows"]:
    """The uncentred curves at the rows. Here the response of every term is the whole response."""

    def update(total: Array, each: tuple[Term, Local, Array]) -> tuple[Array, Array]:
        term, fit, curve = each
        others = total - centred(curve, count)[0]
        curve = linearised(term._replace(response=term.response - others), fit, term.x, count / prob, stage)
        return others + centred(curve, count)[0], curve

    def sweep(curves: Array) -> Array:
        return lax.scan(update, centred(curves, count)[0].sum(axis=0), (terms, fits, curves))[1]

    return differentiable_fixed_point(sweep, jnp.nan_to_num(fits.value))
