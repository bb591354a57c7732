"""Backfitting with local polynomials, as a smoother for the common loop.

Every window keeps its polynomial between sweeps and takes one reweighting step in each. That has the fixed
point of refitting every window in every sweep, at a fraction of the cost. A constant added to the response
only shifts a local polynomial, so the curves do not depend on the intercept, and it is left for afterwards.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxrbf.core.loop import Stage
from jaxrbf.core.problem import Settings
from jaxrbf.core.rbf import polynomials
from jaxrbf.core.rbf.polynomials import Sample, Step, Tuned
from jaxrbf.core.rbf.windows import Windows, at_knots, polynomial, take

START_TOLERANCE = 0.01  # of the Huber fit from which Tukey's begins
_STRIDE = 1.2


class State(NamedTuple):
    coefficients: Float[Array, "terms powers knots"]
    filled: Bool[Array, "terms knots"]
    components: Float[Array, "terms rows"]
    centring: Float[Array, "terms"]
    residual: Float[Array, "rows"]


def degrees(settings: Settings) -> tuple[int, ...]:
    return settings.degree or (1,) * len(settings.kinds)


@dataclass(frozen=True)
class LocalPolynomials:
    """The response is in scales, and near 0 for a typical row."""

    windows: Windows  # with a leading axis of terms
    response: Float[Array, "rows"]
    count: Float[Array, "rows"]
    prob: Float[Array, "rows"]
    settings: Settings

    @property
    def stages(self) -> list[Tuned]:
        return polynomials.stages(polynomials.tunings(self.settings.loss, self.settings.tuning))

    def start(self) -> State:
        (terms, knots), dtype = self.windows.knots.shape, self.response.dtype
        return State(
            coefficients=jnp.zeros((terms, max(degrees(self.settings)) + 1, knots), dtype),
            filled=jnp.zeros((terms, knots), bool),
            components=jnp.zeros((terms, len(self.response)), dtype),
            centring=jnp.zeros(terms, dtype),
            residual=self.response,
        )

    def enter(self, state: State, index: Int[Array, ""]) -> tuple[State, Stage]:
        last = index == len(self.stages) - 1
        tolerance = jnp.where(last, self.settings.tol, START_TOLERANCE).astype(self.response.dtype)
        return state, Stage(index, tolerance, jnp.array(self.settings.max_iter, jnp.int32), last)

    def sweep(self, state: State, plan: Int[Array, ""]) -> tuple[State, Float[Array, ""]]:
        share = self.count / self.count.sum()

        def update(term: Array, now: tuple[State, Array]) -> tuple[State, Array]:
            state, change = now
            windows, before = jax.tree.map(
                lambda field: lax.dynamic_index_in_dim(field, term, 0, False, allow_negative_indices=False),
                (self.windows, state._replace(residual=None)),
            )
            response = state.residual + before.components
            sample = polynomials.line_up(windows, response, self.count, self.prob)
            step = self._step(
                windows, sample, before.coefficients, jnp.array(degrees(self.settings))[term], plan
            )
            curve = take(at_knots(windows, step.coefficients), windows.knot_of)
            centring = jnp.sum(share * curve)
            after = State(step.coefficients, before.filled | step.filled, curve - centring, centring, None)
            state = jax.tree.map(
                lambda field, new: lax.dynamic_update_index_in_dim(
                    field, new, term, 0, allow_negative_indices=False
                ),
                state._replace(residual=None),
                after,
            )
            return state._replace(residual=response - after.components), jnp.maximum(change, step.change)

        state, change = lax.fori_loop(0, len(state.centring), update, (state, jnp.zeros((), share.dtype)))
        is_rounding = change <= polynomials.reachable(0, state.components)
        if self.settings.loss == "squared":  # its scale is that of the residuals
            change /= jnp.sqrt(jnp.sum(share * (state.residual - jnp.sum(share * state.residual)) ** 2))
        return state, jnp.where(is_rounding, 0, change)

    def edf(self, state: State) -> Float[Array, "terms"]:
        """The trace of each term's smoother at its last weights, less 1 for the constant."""
        stage = self.stages[-1]

        def trace(term: tuple[Windows, Array, Array, Array]) -> Array:
            windows, coefficients, component, degree = term
            response = state.residual + component
            sample = polynomials.line_up(windows, response, self.count, self.prob)
            moments = polynomials.sums_under(stage, windows, sample, coefficients)
            z = windows.knots - windows.tiles.centre
            powers = [z**power for power in range(len(coefficients))]
            leverage = polynomial(polynomials.solve_moments(moments, powers, degree), z) * windows.reach[0, 0]
            u = response - take(at_knots(windows, coefficients), windows.knot_of)
            weight = self.count / self.prob * stage.loss.weight(u, stage.tuning)
            return jnp.sum(weight * take(leverage, windows.knot_of))

        terms = self.windows, state.coefficients, state.components, jnp.array(degrees(self.settings))
        return jnp.maximum(lax.map(trace, terms) - 1, 0)

    def _step(self, windows: Windows, sample: Sample, start: Array, degree: Array, stage: Array) -> Step:
        def once() -> Step:
            branches = [partial(polynomials.sums_under, loss) for loss in self.stages]
            sums = lax.switch(stage, branches, windows, sample, start)
            return polynomials.reweighted(
                start, sums, degree, 1.0 if self.settings.loss == "squared" else _STRIDE
            )

        def from_medians() -> Step:
            medians = polynomials.medians(windows, sample, len(start))
            step = polynomials.settle(
                self.stages[-1], windows, sample, medians, degree, self.settings.tol / 10
            )
            return step._replace(change=jnp.max(jnp.abs(step.coefficients[0] - start[0])))

        if self.settings.loss != "tukey" or 0 not in degrees(self.settings):
            return once()
        return lax.cond((degree == 0) & (stage == 1), from_medians, once)
