"""The penalised loss that the default method descends, and the backfitting step that is 0 at its minimum."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from jaxrbf.core.smooth.blocks import total
from jaxrbf.core.smooth.design import Block, Design
from jaxrbf.core.smooth.phases import Phase, Weighing, scale_factor, scale_terms, weigh
from jaxrbf.core.smooth.smoothing import Smoothing, apply
from jaxrbf.data.problem import Settings
from jaxrbf.runtime.operations import column_sums

_LARGEST_RAISE = 0.3  # the scale is never raised beyond this share of y's extent
_NEAR = 8  # nodes


class Point(NamedTuple):
    """The unknowns, in standard units."""

    intercept: Float[Array, ""]
    dual: Float[Array, "terms size"]
    log_scale: Float[Array, ""]


class Plan(NamedTuple):
    phase: Phase
    final: Bool[Array, ""]  # the settings' own loss, on all rows
    wary: Bool[Array, ""]  # of the rows at the edges
    smoothing: Smoothing


class Objective:
    """`early` is one block that stands in for all the rows at the start."""

    def __init__(
        self, design: Design, scale: Array | None, settings: Settings, early: Block | None = None
    ) -> None:
        self.design, self.settings, self.early = design, settings, early
        self.given_scale = None if scale is None else scale / design.spread
        self.nodes = design.density.shape[1]
        self.largest_raise = _LARGEST_RAISE * design.extent

    def scale(self, point: Point, plan: Plan) -> Float[Array, ""]:
        estimated = jnp.exp(point.log_scale)
        return estimated if self.given_scale is None else jnp.where(plan.final, self.given_scale, estimated)

    def spent(self, plan: Plan) -> Float[Array, ""]:
        """Degrees of freedom per row."""
        return jnp.minimum((1 + plan.smoothing.edf.sum()) / self.design.count, 0.9)

    def slack(self, point: Point, plan: Plan) -> Float[Array, "terms nodes"]:
        """What is added to the scale where the smoother's own bias is large against it.

        Rows that a curve cannot reach, as on a sharp peak with little noise, are not outliers.
        """
        bias = plan.smoothing.curves(plan.smoothing.roughness(point.dual))
        bias = jnp.where(self.design.shares > 0, jnp.abs(bias), 0)
        window = np.clip(np.arange(self.nodes)[:, None] + np.arange(-_NEAR, _NEAR + 1), 0, self.nodes - 1)
        near = bias[:, window].max(axis=2)  # because the bias oscillates
        needed = jnp.minimum(near / plan.phase.most_bias, self.largest_raise)
        return jnp.maximum(needed - self.scale(point, plan), 0)

    def total(self, sums: Callable[[Block, Weighing], Any], point: Point, plan: Plan) -> Any:
        """Add up `sums` over the rows, weighed at this point, per unit of information."""
        curves, scale = plan.smoothing.curves(point.dual), self.scale(point, plan)

        slack, blocks = self.slack(point, plan), len(self.design.blocks.y)
        early = plan.wary if blocks == 1 else ~plan.final

        def of_block(block: Block) -> Any:
            if self.early is not None:
                block = jax.tree.map(partial(jnp.where, early), self.early, block)
            residual = (block.y - point.intercept - block.read(curves)) / (scale * block.noise)
            widening = 1 + block.read(slack) / (scale * block.noise)
            return sums(
                block, weigh(jnp.where(block.count > 0, residual, 0), widening, plan.phase, self.settings)
            )

        added = total(
            of_block, self.design.blocks, None if self.early is None else jnp.where(early, 1, blocks)
        )
        return jax.tree.map(lambda value: value / self.design.information, added)

    def pull(self, block: Block, rows: Weighing) -> Float[Array, "terms nodes"]:
        """The binned, weighted residuals, in scales."""
        return block.bin(block.mass / block.noise * rows.weight * rows.residual, self.nodes)

    def step(self, point: Point, plan: Plan) -> tuple[Point, Point]:
        """The downhill gradient in the curves' coefficients, and one term-by-term fit to it."""
        scale, smoothing, stiffness = self.scale(point, plan), plan.smoothing, plan.phase.stiffness

        def sums(block: Block, rows: Weighing) -> tuple[Array, Array]:
            terms = scale_terms(rows.residual, self.spent(plan), plan.phase, self.settings)
            mass = jnp.where(block.y == self.design.tied, 0, block.mass)
            return self.pull(block, rows), column_sums([mass * term for term in terms])

        pull, scale_sums = self.total(sums, point, plan)
        growth = 0.6 * jnp.log(jnp.finfo(pull.dtype).eps) - point.log_scale
        growth = jnp.maximum(jnp.log(scale_factor(scale_sums)), growth)
        if self.given_scale is not None:
            growth = jnp.where(plan.final, 0, growth)
        mean = scale * pull[0].sum()
        gradient = scale * smoothing.project(pull) - stiffness * smoothing.roughness(point.dual)
        # The residuals' mean goes to the intercept alone, or every term would claim it.
        dual = apply(smoothing.solver, gradient - mean * smoothing.means)
        return Point(mean, gradient, growth), Point(mean / stiffness, dual / stiffness, growth)
