"""S-estimates: the parameters that make a robust scale of the rows' misfits smallest.

One search serves regression, where a misfit is a residual, and scatter, where it is a distance.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxrbf.companions.multivariate.moments import WILD, Data, product
from jaxrbf.robust.losses import Tukey
from jaxrbf.robust.scales import m_scale
from jaxrbf.runtime.mapping import by_platform
from jaxrbf.runtime.stacks import unstacked

BATCH = 10  # subsets that a CPU tries at once, and candidates iterated to convergence
UNDAMPED_STEPS = 30
_TRIAL_STEPS = 3
_TRIAL_TOLERANCE = 1e-3
_INDEPENDENT = 1e-10  # the squared sine of the least angle at which a row adds rank


class SModel(NamedTuple):
    adds_constant: bool
    origin: Callable[[Data], Any]
    misfit: Callable[[Data, Any], Float[Array, "rows"]]
    refit: Callable[[Data, Any, Float[Array, "rows"]], Any]

    def design(self, data: Data) -> Float[Array, "size rows"]:
        """Rows that have full rank here determine a fit."""
        return jnp.vstack([data.count, data.x]) if self.adds_constant else data.x


class Criterion(NamedTuple):
    """The scale solves mean rho(misfit / scale) = share, with Tukey's rho at this tuning."""

    tuning: float
    share: float
    floor: float  # a scale this small is rounding: the fit is exact
    tolerance: Any = 1e-10  # of the weights
    max_steps: Any = 2000
    hold_scale: bool = False  # which makes it an M-estimate
    widening: float = 1.0  # the weights' tuning over the scale's
    least_scale: float = 0.0


class Candidate(NamedTuple):
    parameters: Any
    scale: Float[Array, ""]
    weights: Float[Array, "rows"]
    converged: Array
    steps: Array

    def is_exact(self, floor: float) -> Array:
        return self.scale < 10 * floor

    def badness(self, floor: float) -> Array:
        """The scale; but of several exact fits, the best is that which holds most rows."""
        xp = self.scale.__array_namespace__()
        return xp.where(self.is_exact(floor), -self.weights.sum(axis=-1), self.scale)


def descend(data: Data, criterion: Criterion, parameters: Any, scale: Any, model: SModel) -> Candidate:
    """Reweight until the weights settle."""

    def step(now: Candidate) -> Candidate:
        misfit = model.misfit(data, now.parameters)
        misfit = jnp.where(misfit < WILD, misfit, WILD)  # also if a wild start gave NaN
        # Newton's last step is about the square root of the error that it leaves.
        accuracy = jnp.where(criterion.hold_scale, jnp.inf, jnp.sqrt(criterion.tolerance))
        least = jnp.maximum(criterion.floor, criterion.least_scale)
        scale = m_scale(
            misfit, data.scale_count, now.scale, criterion.tuning, criterion.share, least, accuracy
        )
        if data.untied is not None:  # the scale and the fit then use different rows, and can chase each other
            scale = jnp.where(now.steps < UNDAMPED_STEPS, scale, jnp.sqrt(scale * now.scale))
        weights = data.count * Tukey(criterion.widening * criterion.tuning).weight(misfit / scale)
        change = jnp.max(jnp.abs(weights - now.weights))
        converged = change <= jnp.maximum(criterion.tolerance, 0.1 * criterion.floor / scale)
        return Candidate(model.refit(data, now.parameters, weights), scale, weights, converged, now.steps + 1)

    start = Candidate(parameters, jnp.asarray(scale, float), -data.count, jnp.array(False), jnp.array(0))
    return lax.while_loop(lambda now: ~now.converged & (now.steps < criterion.max_steps), step, start)


def _random_subset(
    units: Float[Array, "size rows"], rows: Array, draws: Float[Array, "size"]
) -> Float[Array, "rows"]:
    """Indicators of as many independent rows as a fit needs. The rows have length 1 and lie in random order.

    Each draw takes the next row that adds rank, for with dummy columns most plain subsets are singular.
    """
    size, padded = units.shape
    index = jnp.arange(padded)

    def add(i: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        basis, outside, chosen = state
        ahead = index - (draws[i] * rows).astype(int)
        ahead = jnp.where(ahead < 0, ahead + padded, ahead)
        ahead = jnp.where(outside > _INDEPENDENT, ahead, 2 * padded)
        row = (jnp.min(ahead) + (draws[i] * rows).astype(int)) % padded
        new = units[:, row] - product(product(basis, units[:, row]), basis)
        new /= jnp.maximum(jnp.linalg.norm(new), _INDEPENDENT)
        return basis.at[i].set(new), outside - product(new, units) ** 2, chosen.at[row].set(1)

    start = (jnp.zeros((size, size)), jnp.sum(units**2, axis=0), jnp.zeros(padded))
    return lax.fori_loop(0, size, add, start)[2]


def search(
    data: Data,
    criterion: Criterion,
    guesses: Float[Array, "guesses rows"],
    draws: Float[Array, "most width size"],
    batches: int,
    model: SModel,
) -> Candidate:
    """The best candidates, best first, from the weights in `guesses` and from random subsets.

    Each batch of starts gets a few steps, and then the best go on to convergence; with no batches, the
    model's origin does. On a CPU a batch is as wide as the best are many, so one compiled loop does both.
    """
    design = model.design(data)
    units = data.count * design / jnp.maximum(jnp.linalg.norm(design, axis=0), 1 / WILD)
    origin = model.origin(data)

    def fresh(index: Array) -> Any:
        starts = jax.vmap(partial(_random_subset, units, jnp.sum(data.count)))(draws[index % len(draws)])
        starts = jnp.where(index == 0, starts.at[: len(guesses)].set(guesses), starts)
        return jax.vmap(partial(model.refit, data, origin))(starts)

    def improved(best: Candidate, parameters: Any, final: Any) -> Candidate:
        effort = criterion._replace(
            tolerance=jnp.where(final, criterion.tolerance, _TRIAL_TOLERANCE),
            max_steps=jnp.where(final, criterion.max_steps, _TRIAL_STEPS),
        )
        scales = jnp.where(final & jnp.isfinite(best.scale), best.scale, 1)
        scales = jnp.resize(scales, jax.tree.leaves(parameters)[0].shape[:1])
        tried = jax.vmap(partial(descend, data, effort, model=model))(parameters, scales)
        kept = best._replace(scale=jnp.where(final, jnp.inf, best.scale))
        both = jax.tree.map(lambda *parts: jnp.concatenate(parts), tried, kept)
        order = jnp.argsort(both.badness(criterion.floor))[:BATCH]
        return jax.tree.map(lambda part: part[order], both)

    def either(index: Array, best: Candidate) -> Candidate:
        final = index == batches
        return improved(best, jax.tree.map(partial(jnp.where, final), best.parameters, fresh(index)), final)

    def in_two_parts() -> Candidate:
        best = lax.fori_loop(0, batches, lambda index, best: improved(best, fresh(index), False), first)
        return improved(best, best.parameters, True)

    nothing = Candidate(origin, jnp.array(jnp.inf), data.count, jnp.array(False), jnp.array(0))
    first = jax.tree.map(lambda part: jnp.stack([part] * BATCH), nothing)
    return by_platform(lambda: lax.fori_loop(0, batches + 1, partial(unstacked, either), first), in_two_parts)
