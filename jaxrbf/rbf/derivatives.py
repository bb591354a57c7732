"""How a converged fit responds to its inputs.

A window's polynomial solves sum_i K_i weight_i psi(u_i) z_i^j = 0. One Newton step on those equations leaves
it where it is and has its derivative, so a sweep of such steps is the update whose fixed point is
differentiated. Its second derivative is not the fit's.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxrbf.rbf.polynomials import leverages, solve_moments
from jaxrbf.rbf.sums import Weights, row_sums, window_sums
from jaxrbf.rbf.windows import Windows, coordinate, in_order, kernel, polynomial, unit_of
from jaxrbf.robust.losses import Loss
from jaxrbf.runtime.implicit import (
    differentiable_fixed_point,
    differentiable_once,
    linear_map,
    with_derivative,
)
from jaxrbf.runtime.in_jax import sums, take
from jaxrbf.runtime.mapping import each

_PAIRS = (2**17, 2**26)  # of a point and a row at a time, on a CPU and on an accelerator


class Smoothing(NamedTuple):
    """What one term smooths, and how."""

    x: Float[Array, "rows"]
    response: Float[Array, "rows"]  # the partial residuals, in scales
    bandwidth: Float[Array, ""]
    degree: Int[Array, ""]


class Local(NamedTuple):
    """The converged polynomial at each of some points, in the coordinate of its tile."""

    value: Float[Array, "points"]  # NaN for an empty window
    centre: Float[Array, "points"]
    coefficients: Float[Array, "powers points"]


class Window(NamedTuple):
    """One converged window, over all the rows."""

    term: Smoothing
    stage: Loss
    near: Float[Array, "rows"]  # kernel * weight
    z: Float[Array, "rows"]
    point_z: Float[Array, ""]  # the z of its point
    coefficients: Float[Array, "powers"]

    @classmethod
    def at(
        cls, term: Smoothing, weight: Array, stage: Loss, point: Array, centre: Array, coefficients: Array
    ) -> "Window":
        unit = unit_of(lax.stop_gradient(term.bandwidth))
        x, point = term.x / unit, point / unit
        near = kernel(jnp.clip(x - point, -2, 2), (term.bandwidth / unit) ** 2) * weight
        z, point_z = (coordinate(values, centre, len(coefficients) - 1) for values in (x, point))
        return cls(term, stage, near, z, point_z, coefficients)

    def newton_step(self) -> Float[Array, "powers"]:
        """Next to nothing, but it has the derivative of the coefficients."""
        curvature, score = self._terms(self.coefficients)
        slopes = sums(*(score * self.z**power for power in range(len(self.coefficients))))
        return jnp.stack(solve_moments(lax.stop_gradient(self._moments(curvature)), slopes, self.term.degree))

    def derivatives(self) -> tuple[Float[Array, "rows"], Float[Array, "rows"]]:
        """Of its value, in each row's response and in the log of its weight."""
        step = self.newton_step()
        curvature, score = self._terms(self.coefficients + step - lax.stop_gradient(step), least=0)
        point_powers = [self.point_z**power for power in range(len(step))]
        share = polynomial(solve_moments(self._moments(curvature), point_powers, self.term.degree), self.z)
        return share * curvature, share * score

    def _terms(self, coefficients: Array, least: float = -jnp.inf) -> tuple[Array, Array]:
        """Each row's curvature, for which that of the loss is at least `least`, and its score."""
        loss, u = self.stage, self.term.response - polynomial(coefficients, self.z)
        curvature = jnp.maximum(loss.curvature(u), least)
        return self.near * curvature, self.near * u * loss.weight(u)

    def _moments(self, curvature: Array) -> Array:
        return jnp.stack(sums(*(curvature * self.z**p for p in range(2 * len(self.coefficients) - 1))))


def linearised(
    term: Smoothing, fits: Local, points: Float[Array, "points"], weight: Float[Array, "rows"], stage: Loss
) -> Float[Array, "points"]:
    """The values of `fits` after a Newton step: unchanged, but with their first derivatives."""

    def at(where: tuple[Array, Array, Array]) -> Array:
        window = Window.at(term, weight, stage, *where)
        return polynomial(window.coefficients + window.newton_step(), window.point_z)

    windows = jnp.where(jnp.isnan(fits.value), 0, points), fits.centre, fits.coefficients.T
    return each(jax.checkpoint(at), windows, *(pairs // len(weight) for pairs in _PAIRS))


def only_once(values: Array) -> Array:
    return differentiable_once(values, "method='rbf' has no second derivatives: use method='smooth'.")


def centred(curves: Float[Array, "*terms rows"], count: Float[Array, "rows"]) -> tuple[Array, Array]:
    """The curves less their means, and those means."""
    means = jnp.sum(curves * count, axis=-1) / count.sum()
    return curves - means[..., None], means


def differentiable_curves(
    terms: Smoothing,
    fits: Local,
    windows: Windows,
    coefficients: Float[Array, "terms powers knots"],
    count: Float[Array, "rows"],
    prob: Float[Array, "rows"],
    stage: Loss,
) -> Float[Array, "terms rows"]:
    """The uncentred curves at the rows. Here the response of every term is the whole response."""
    inputs = terms, fits, windows, coefficients, count, prob, stage
    return only_once(with_derivative(jnp.nan_to_num(fits.value), _fixed_point, *inputs))


def _fixed_point(
    terms: Smoothing,
    fits: Local,
    windows: Windows,
    coefficients: Array,
    count: Array,
    prob: Array,
    stage: Loss,
) -> Float[Array, "terms rows"]:
    found = jnp.nan_to_num(fits.value)
    components = centred(found, count)[0]
    settled = terms._replace(response=lax.stop_gradient(terms.response - components.sum(axis=0) + components))

    def update(
        total: Array, of_term: tuple[Array, Array, Smoothing, Local, Windows, Array]
    ) -> tuple[Array, Array]:
        curve, response, term, fit, windows, coefficients = of_term
        others = total - centred(curve, count)[0]
        smooth = _smoother(*lax.stop_gradient((term, windows, coefficients, count / prob, stage)))
        curve = linearised(term, fit, term.x, count / prob, stage) + smooth(response - others - term.response)
        return others + centred(curve, count)[0], curve

    def sweep(curves: Array) -> Array:
        every = curves, terms.response, settled, fits, windows, coefficients
        return lax.scan(update, centred(curves, count)[0].sum(axis=0), every)[1]

    return differentiable_fixed_point(sweep, found)


def _smoother(
    term: Smoothing, windows: Windows, coefficients: Array, weight: Float[Array, "rows"], stage: Loss
) -> Callable[[Array], Array]:
    """The derivative of `linearised` at the rows in their response, at the cost of one banded pass.

    A linear solve repeats this product, and would spend most of its time on rows outside the windows.
    """
    response, weight, rows = in_order(windows, term.response), in_order(windows, weight), len(term.x)

    curvatures = Weights(windows, response, coefficients, stage.curvature)

    def bent(values: Array) -> Array:
        return window_sums(curvatures, weight * values)

    leverage = leverages(windows, bent(jnp.ones_like(weight)), term.degree)

    def forward(change: Array) -> Array:
        moved = jnp.sum(leverage * bent(in_order(windows, change))[: len(leverage)], axis=0)
        return take(moved, windows.knot_of)

    def backward(cotangent: Array) -> Array:
        on_knots = jnp.zeros_like(windows.knots).at[windows.knot_of].add(cotangent)
        on_rows = weight * row_sums(curvatures, leverage * on_knots)
        return jnp.zeros_like(cotangent).at[windows.order].set(on_rows[:rows])

    return partial(linear_map, forward, backward)
