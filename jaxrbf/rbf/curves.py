"""The fitted curves. They are the rows' partial residuals, smoothed again wherever a value is wanted."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxrbf.rbf import polynomials
from jaxrbf.rbf.derivatives import Local, Smoothing, linearised, only_once
from jaxrbf.rbf.smoother import START_TOLERANCE
from jaxrbf.rbf.windows import Windows, at_knots, place
from jaxrbf.robust.losses import Loss
from jaxrbf.runtime.implicit import with_derivative
from jaxrbf.runtime.in_jax import take
from jaxrbf.runtime.unfinished import cond
from jaxrbf.smooth.families.gaussian import Gaussian
from jaxrbf.smooth.working import Noise


def local_fits(windows: Windows, coefficients: Float[Array, "powers knots"], filled: Array) -> Local:
    """The polynomial of each point that the windows were placed at."""
    value = jnp.where(filled, at_knots(windows, coefficients), jnp.nan)
    return Local(*(take(field, windows.knot_of) for field in (value, windows.tiles.centre, coefficients)))


class LocalCurves(NamedTuple):
    """The fields of `Smoothing` and `Local` have a leading axis of terms."""

    terms: Smoothing
    fits: Local  # at the rows
    order: Int[Array, "terms rows"]  # sorts each covariate
    centring: Float[Array, "terms"]  # in scales
    copies: Float[Array, "rows"]  # the rows' counts
    prob: Float[Array, "rows"]
    scale: Float[Array, ""]
    tunings: Float[Array, "stages"]
    tolerance: Float[Array, ""]
    median_start: tuple[()] | None  # not None if some term starts from medians, which are slow to compile

    @property
    def family(self) -> Gaussian:
        return Gaussian(polynomials.stages(self.tunings)[-1])

    def components(self, x: Float[Array, "points terms"]) -> Float[Array, "points terms"]:
        """The centred curves at x; NaN where a window holds no row."""
        self, x = jax.tree.map(jnp.asarray, (self, x))
        fixed, points = lax.stop_gradient((self, x.T))
        fits = lax.map(lambda each: fixed._fits_at(*each), (fixed.terms, fixed.fits, fixed.order, points))
        values = with_derivative(jnp.nan_to_num(fits.value), LocalCurves._stepped, self, fits, x.T)
        return jnp.where(
            jnp.isnan(fits.value), jnp.nan, self.scale * (only_once(values) - self.centring[:, None])
        ).T

    def noise(self, x: Float[Array, "points terms"], scale: Array) -> Noise:
        return Noise.constant(scale, jnp.asarray(x[:, 0], scale.dtype))

    def _stepped(self, fits: Local, points: Float[Array, "terms points"]) -> Float[Array, "terms points"]:
        loss, weight = polynomials.stages(self.tunings)[-1], self.copies / self.prob
        step = partial(linearised, weight=weight, stage=loss)
        return lax.map(lambda arguments: step(*arguments), (self.terms, fits, points))

    def _fits_at(self, term: Smoothing, fits: Local, order: Array, points: Float[Array, "points"]) -> Local:
        """A point that is one of the rows has its polynomial already."""
        row = order[jnp.minimum(jnp.searchsorted(term.x[order], points), len(order) - 1)]
        known = Local(*(take(field, row) for field in fits))
        is_new = term.x[row] != points

        def with_new() -> Local:
            new = self._fit(term, jnp.where(is_new, points, jnp.nan), len(fits.coefficients))
            return jax.tree.map(lambda a, b: jnp.where(is_new, a, b), new, known)

        return cond(is_new.any(), with_new, lambda: known)

    def _fit(self, term: Smoothing, points: Float[Array, "points"], powers: int) -> Local:
        windows = place(term.x, points, term.bandwidth, powers - 1)
        sample = polynomials.line_up(windows, term.response, self.copies, self.prob)
        first, *rest = polynomials.stages(self.tunings)
        zeros = jnp.zeros((powers, len(windows.knots)), term.response.dtype)

        def settle(stage: Loss, start: Array, tolerance: Array | float) -> polynomials.Reweighting:
            return polynomials.settle(stage, windows, sample, start, term.degree, tolerance)

        convex = settle(first, zeros, START_TOLERANCE / 10 if rest else self.tolerance)
        coefficients = convex.coefficients
        for stage in rest:
            if self.median_start is not None:
                medians = polynomials.medians(windows, sample, powers)
                coefficients = jnp.where(term.degree == 0, medians, coefficients)
            coefficients = settle(stage, coefficients, self.tolerance).coefficients
        return local_fits(windows, coefficients, convex.filled)
