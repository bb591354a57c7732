"""How a converged fit responds to its inputs.

A window's polynomial solves sum_i K_i weight_i psi(u_i) z_i^j = 0. One Newton step on those equations leaves
it where it is and has its derivative, so a sweep of such steps is the update whose fixed point is
differentiated.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxrbf.rbf.polynomials import Tuned, leverages, solve_moments
from jaxrbf.rbf.windows import (
    Windows,
    coordinate,
    in_order,
    kernel,
    polynomial,
    row_sums,
    unit_of,
    window_sums,
)
from jaxrbf.runtime.implicit import differentiable_fixed_point, linear_map
from jaxrbf.runtime.in_jax import sums, take

_BATCH_ELEMENTS = 2**17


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

    def at(window: tuple[Array, Array, Array]) -> Array:
        point, centre, coefficients = window
        z, own = coordinate(x, centre, powers - 1), coordinate(point, centre, powers - 1)
        u = term.response - polynomial(coefficients, z)
        near = kernel(jnp.clip(x - point, -2, 2), reach) * weight
        curvature, fixed_z, fixed_own = lax.stop_gradient(
            (near * stage.loss.curvature(u, stage.tuning), z, own)
        )
        moments = jnp.stack(sums(*(curvature * fixed_z**power for power in range(2 * powers - 1))))
        leverage = polynomial(solve_moments(moments, [fixed_own**j for j in range(powers)], term.degree), z)
        return polynomial(coefficients, own) + jnp.sum(
            near * u * stage.loss.weight(u, stage.tuning) * leverage
        )

    size = len(points)
    batches = -(-size * len(x) // _BATCH_ELEMENTS)
    windows = jnp.where(jnp.isnan(fits.value), 0, points) / unit, fits.centre, fits.coefficients.T
    index = jnp.minimum(jnp.arange(size + -size % batches), size - 1).reshape(batches, -1)
    batch = jax.checkpoint(jax.vmap(at))
    with jax.default_matmul_precision("highest"):
        return lax.map(batch, jax.tree.map(lambda field: field[index], windows)).ravel()[:size]


def centred(curves: Float[Array, "*terms rows"], count: Float[Array, "rows"]) -> tuple[Array, Array]:
    """The curves less their means, and those means."""
    means = jnp.sum(curves * count, axis=-1) / count.sum()
    return curves - means[..., None], means


def differentiable_curves(
    terms: Term,
    fits: Local,
    windows: Windows,
    coefficients: Float[Array, "terms powers knots"],
    count: Float[Array, "rows"],
    prob: Float[Array, "rows"],
    stage: Tuned,
) -> Float[Array, "terms rows"]:
    """The uncentred curves at the rows. Here the response of every term is the whole response."""
    found = jnp.nan_to_num(fits.value)
    components = centred(found, count)[0]
    settled = terms._replace(response=lax.stop_gradient(terms.response - components.sum(axis=0) + components))

    def update(total: Array, each: tuple[Array, Array, Term, Local, Windows, Array]) -> tuple[Array, Array]:
        curve, response, term, fit, windows, coefficients = each
        others = total - centred(curve, count)[0]
        smooth = _smoother(*lax.stop_gradient((term, windows, coefficients, count / prob)), stage)
        curve = linearised(term, fit, term.x, count / prob, stage) + smooth(response - others - term.response)
        return others + centred(curve, count)[0], curve

    def sweep(curves: Array) -> Array:
        each = curves, terms.response, settled, fits, windows, coefficients
        return lax.scan(update, centred(curves, count)[0].sum(axis=0), each)[1]

    return differentiable_fixed_point(sweep, found)


def _smoother(
    term: Term, windows: Windows, coefficients: Array, weight: Float[Array, "rows"], stage: Tuned
) -> Callable[[Array], Array]:
    """The derivative of `linearised` at the rows in their response, at the cost of one banded pass.

    A linear solve repeats this product, and would spend most of its time on rows outside the windows.
    """
    response, weight, rows = in_order(windows, term.response), in_order(windows, weight), len(term.x)

    def curvature(u: Array) -> Array:
        return stage.loss.curvature(u, stage.tuning)

    def bent(values: Array) -> Array:
        return window_sums(windows, response, weight * values, coefficients, curvature)

    leverage = leverages(windows, bent(jnp.ones_like(weight)), term.degree)

    def forward(change: Array) -> Array:
        moved = jnp.sum(leverage * bent(in_order(windows, change))[: len(leverage)], axis=0)
        return take(moved, windows.knot_of)

    def backward(pull: Array) -> Array:
        on_knots = jnp.zeros_like(windows.knots).at[windows.knot_of].add(pull)
        on_rows = weight * row_sums(windows, response, leverage * on_knots, coefficients, curvature)
        return jnp.zeros_like(pull).at[windows.order].set(on_rows[:rows])

    return partial(linear_map, forward, backward)
