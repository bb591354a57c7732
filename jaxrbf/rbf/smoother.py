"""Backfitting with local polynomials, as a smoother for the common loop.

Every window keeps its polynomial between sweeps and takes one reweighting step in each. That has the fixed
point of refitting every window in every sweep, at a fraction of the cost. A constant added to the response
only shifts a local polynomial, so the curves do not depend on the intercept, and it is left for afterwards.
"""

from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int

from jaxrbf.problem import Controls, Settings
from jaxrbf.rbf import polynomials
from jaxrbf.rbf.loop import Stage
from jaxrbf.rbf.polynomials import Reweighting, SortedRows
from jaxrbf.rbf.windows import Windows, at_knots, leading
from jaxrbf.robust.losses import Loss
from jaxrbf.runtime.in_jax import take
from jaxrbf.runtime.mapping import by_platform, each, traced_for

START_TOLERANCE = 0.01  # of the Huber fit from which Tukey's begins
# Over-relaxation. A stage that goes on for long converges slowly, and so gains from longer steps.
_STEP_LENGTHS = (1.25, 1.6)
_GROWTH = 0.02  # of the step length in each sweep


class Fits(NamedTuple):
    """Of one term, or with a leading axis of all."""

    coefficients: Float[Array, "*terms powers knots"]
    filled: Bool[Array, "*terms knots"]
    components: Float[Array, "*terms rows"]
    centring: Float[Array, "*terms"]

    def leading(self, knots: int) -> "Fits":
        return self._replace(coefficients=self.coefficients[:, :knots], filled=self.filled[:knots])

    def padded_like(self, whole: "Fits") -> "Fits":
        more = 0, len(whole.filled) - len(self.filled)
        return self._replace(
            coefficients=jnp.pad(self.coefficients, ((0, 0), more)), filled=jnp.pad(self.filled, more)
        )


class SweepState(NamedTuple):
    fits: Fits
    residual: Float[Array, "rows"]


def degrees(settings: Settings) -> tuple[int, ...]:
    return settings.degree or (1,) * len(settings.roles)


@dataclass(frozen=True)
class LocalPolynomials:
    """The response is in scales, and near 0 for a typical row."""

    windows: Windows  # with a leading axis of terms
    response: Float[Array, "rows"]
    count: Float[Array, "rows"]
    prob: Float[Array, "rows"]
    controls: Controls
    settings: Settings

    @property
    def stages(self) -> list[Loss]:
        return polynomials.stages(polynomials.tunings(self.settings.loss, self.controls.tuning))

    def start(self) -> SweepState:
        (terms, knots), dtype = self.windows.knots.shape, self.response.dtype
        flat = jnp.zeros((terms, max(degrees(self.settings)) + 1, knots), dtype)
        curves = jnp.zeros((terms, len(self.response)), dtype)
        fits = Fits(flat, jnp.zeros((terms, knots), bool), curves, jnp.zeros(terms, dtype))
        return SweepState(fits, self.response)

    def stage(self, index: Int[Array, ""]) -> Stage:
        last = index == len(self.stages) - 1
        tolerance = jnp.where(last, self.controls.tol, START_TOLERANCE).astype(self.response.dtype)
        return Stage(tolerance, jnp.array(self.controls.max_iter, jnp.int32))

    def sweep(
        self, state: SweepState, index: Int[Array, ""], sweeps: Int[Array, ""]
    ) -> tuple[SweepState, Float[Array, ""]]:
        share, step_length = self.count / self.count.sum(), self._step_length(sweeps)
        every = degrees(self.settings)

        def update(residual: Array, term: tuple[Windows, Fits, Array]) -> tuple[Array, Any]:
            windows, before, degree = term
            response = residual + before.components
            sample = polynomials.line_up(windows, response, self.count, self.prob)
            # XLA does not vectorise a CPU kernel that looks its degree up.
            degree = degree if len(set(every)) > 1 else jnp.array(every[0])
            step = self._step(windows, sample, before.coefficients, degree, index, step_length)
            curve = take(at_knots(windows, step.coefficients), windows.knot_of)
            centring = jnp.sum(share * curve)
            after = Fits(step.coefficients, before.filled | step.filled, curve - centring, centring)
            return response - after.components, (after, step.moved.max())

        @traced_for("gpu")  # a CPU's tiles cannot even be traced with so few knots
        def unrolled() -> tuple[Array, Any]:
            """With no loop for the host to steer, and each term with only as many knots as it has values."""
            residual, updated = state.residual, []
            jitted_update = jax.jit(update)  # equal terms are traced once
            for term, knots in enumerate(self.settings.knots or [len(self.response)] * len(every)):
                windows, fits, degree = jax.tree.map(itemgetter(term), terms)
                in_use = leading(windows, knots), fits.leading(knots), degree
                residual, (after, moved) = jitted_update(residual, in_use)
                updated.append((after.padded_like(fits), moved))
            return residual, jax.tree.map(lambda *parts: jnp.stack(parts), *updated)

        terms = self.windows, state.fits, jnp.array(every)
        residual, (fits, moved) = by_platform(lambda: lax.scan(update, state.residual, terms), unrolled)
        change = jnp.sqrt(moved.max())
        state = SweepState(fits, residual)
        is_rounding = change <= polynomials.reachable(0, fits.components)
        if self.settings.loss == "squared":  # its scale is that of the residuals
            change /= jnp.sqrt(jnp.sum(share * (residual - jnp.sum(share * residual)) ** 2))
        return state, jnp.where(is_rounding, 0, change)

    def edf(self, state: SweepState) -> Float[Array, "terms"]:
        """The trace of each term's smoother at its last weights, less 1 for the constant."""
        stage = self.stages[-1]

        def trace(term: tuple[Windows, Array, Array, Array]) -> Array:
            windows, coefficients, component, degree = term
            response = state.residual + component
            sample = polynomials.line_up(windows, response, self.count, self.prob)
            moments = polynomials.sums_under(stage, windows, sample, coefficients)
            leverage = at_knots(windows, polynomials.leverages(windows, moments, degree)) * windows.reach
            u = response - take(at_knots(windows, coefficients), windows.knot_of)
            weight = self.count / self.prob * stage.weight(u)
            return jnp.sum(weight * take(leverage, windows.knot_of))

        terms = (
            self.windows,
            state.fits.coefficients,
            state.fits.components,
            jnp.array(degrees(self.settings)),
        )
        return jnp.maximum(each(trace, terms) - 1, 0)

    def _step_length(self, sweeps: Int[Array, ""]) -> ArrayLike:
        if self.settings.loss == "squared":
            return 1.0
        return jnp.minimum(_STEP_LENGTHS[0] + _GROWTH * sweeps.astype(self.response.dtype), _STEP_LENGTHS[1])

    def _step(
        self,
        windows: Windows,
        sample: SortedRows,
        start: Array,
        degree: Array,
        stage: Array,
        step_length: ArrayLike,
    ) -> Reweighting:
        def reweighted() -> Reweighting:
            sums = polynomials.sums_in_stage(self.stages, stage, windows, sample, start)
            return polynomials.reweighted(start, sums, degree, step_length)

        def from_medians() -> Reweighting:
            medians = polynomials.medians(windows, sample, len(start))
            step = polynomials.settle(
                self.stages[-1], windows, sample, medians, degree, self.controls.tol / 10
            )
            return step._replace(moved=(step.coefficients[0] - start[0]) ** 2)

        if self.settings.loss != "tukey" or 0 not in degrees(self.settings):
            return reweighted()
        return lax.cond((degree == 0) & (stage == 1), from_medians, reweighted)
