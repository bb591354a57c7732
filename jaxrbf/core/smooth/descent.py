"""The sweeps of the default method.

A sweep smooths every term's weighted residuals at once, so the order of the terms cannot matter, and
moves along the conjugate of that direction, which keeps correlated terms from taking hundreds of
sweeps. Each stage renews the weights in the smoothers and, if automatic, the smoothness.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxrbf.core.loop import Stage
from jaxrbf.core.problem import Settings
from jaxrbf.core.smooth.blocks import column_sums, total
from jaxrbf.core.smooth.design import PILOT_ROWS, Block, Design, pilot
from jaxrbf.core.smooth.phases import Phase, Weighing, phases, scale_factor, scale_terms, weigh
from jaxrbf.core.smooth.selection import Selector
from jaxrbf.core.smooth.smoothing import Smoothing, apply

import os

_ROUGH_TOLERANCE = float(os.environ.get("RT", 0.01))  # of every stage but the last
_ROUGH_SWEEPS = int(os.environ.get("RS", 8))
_SETTLED_SCALE = 0.85  # a phase is repeated while a stage shrinks the scale to less than this share,
_MAX_REPEATS = 12  # but no more often than this


class Point(NamedTuple):
    """The unknowns, in standard units."""

    intercept: Float[Array, ""]
    dual: Float[Array, "terms size"]
    log_scale: Float[Array, ""]  # of the residuals as they are, before the allowance for edf


class Plan(NamedTuple):
    phase: Phase
    final: Bool[Array, ""]  # the settings' own loss, on all rows
    smoothing: Smoothing
    edf: Float[Array, "terms"]
    density: Float[Array, "terms nodes"]  # with the robustness weights in it
    solver: Float[Array, "terms size size"]


class Direction(NamedTuple):
    intercept: Float[Array, ""]
    dual: Float[Array, "terms size"]


class State(NamedTuple):
    point: Point
    plan: Plan
    choice: Int[Array, "terms"]
    phase: Int[Array, ""]
    repeats: Int[Array, ""]
    entry_scale: Float[Array, ""]
    direction: Direction
    gradient: Direction  # of the sweep before
    progress: Float[Array, ""]  # its product with its own smooth; 0 starts the conjugation afresh


class Sums(NamedTuple):
    pull: Float[Array, "terms nodes"]
    scale: Float[Array, "4"]


class Objective:
    """The penalised loss of one design, in standard units."""

    def __init__(
        self, design: Design, scale: Array | None, settings: Settings, pilot: Block | None = None
    ) -> None:
        self.design, self.settings, self.pilot = design, settings, pilot
        self.given_scale = None if scale is None else scale / design.spread
        self.nodes = design.density.shape[1]
        self.least_scale = jnp.finfo(design.density.dtype).eps ** 0.6

    def scale(self, point: Point, plan: Plan) -> Float[Array, ""]:
        left = jnp.maximum(1 - (1 + plan.edf.sum()) / self.design.count, 0.1)
        estimated = jnp.exp(point.log_scale) / jnp.sqrt(left)
        return estimated if self.given_scale is None else jnp.where(plan.final, self.given_scale, estimated)

    def total(self, sums: Callable[[Block, Weighing], Any], point: Point, plan: Plan) -> Any:
        """Add up `sums` over the rows, weighed at this point, per unit of information."""
        curves, scale = plan.smoothing.curves(point.dual), self.scale(point, plan)

        def of_block(block: Block) -> Any:
            residual = (block.y - point.intercept - block.read(curves)) / (scale * block.noise)
            return sums(block, weigh(jnp.where(block.count > 0, residual, 0), plan.phase, self.settings))

        if self.pilot is None:
            added = total(of_block, self.design.blocks)
        else:
            added = lax.cond(
                plan.final, lambda: total(of_block, self.design.blocks), lambda: total(of_block, self.pilot)
            )
        return jax.tree.map(lambda value: value / self.design.information, added)

    def pull(self, block: Block, rows: Weighing) -> Float[Array, "rows"]:
        return block.mass / block.noise * rows.weight * rows.residual

    def smooth(self, table: Float[Array, "terms nodes"], dual: Array, plan: Plan) -> Direction:
        """One term-by-term fit to binned residuals. Their mean goes to the intercept alone."""
        mean = table[0].sum() / jnp.maximum(plan.density[0].sum(), 1e-30)
        rest = plan.smoothing.project(
            table - mean * plan.density
        ) - plan.phase.stiffness * plan.smoothing.roughness(dual)
        return Direction(mean, apply(plan.solver, rest))

    def step(self, point: Point, plan: Plan) -> tuple[Float[Array, "terms nodes"], Point]:
        """The binned residuals, and the plain backfitting step, which is 0 at the solution."""
        scale = self.scale(point, plan)
        raw = scale * jnp.exp(-point.log_scale)

        def sums(block: Block, rows: Weighing) -> Sums:
            terms = scale_terms(raw * rows.residual, plan.phase, self.settings)
            mass = jnp.where(block.y == self.design.tied, 0, block.mass)
            return Sums(
                block.bin(self.pull(block, rows), self.nodes), column_sums([mass * term for term in terms])
            )

        pull, scale_sums = self.total(sums, point, plan)
        growth = jnp.maximum(jnp.log(scale_factor(scale_sums)), jnp.log(self.least_scale) - point.log_scale)
        if self.given_scale is not None:
            growth = jnp.where(plan.final, 0, growth)
        return scale * pull, Point(*self.smooth(scale * pull, point.dual, plan), growth)


class Descent:
    """The default method as a `Smoother`. Without a `fixed` smoothing it chooses one."""

    def __init__(
        self, design: Design, fixed: Smoothing | None, scale: Array | None, settings: Settings
    ) -> None:
        self.design, self.settings = design, settings
        self.phases = phases(settings, design.density.dtype)
        self.final = len(self.phases.tuning) - 1
        large = self.final > 0 and design.blocks.y.size > 2 * PILOT_ROWS
        self.objective = Objective(design, scale, settings, pilot(design) if large else None)
        self.selector = Selector(design, settings) if fixed is None else None
        self.fixed = fixed

    def _phase(self, index: Array) -> Phase:
        return jax.tree.map(lambda column: column[index], self.phases)

    def start(self) -> State:
        density = self.design.density
        zero, index = jnp.zeros((), density.dtype), jnp.zeros((), jnp.int32)
        choice = jnp.full(len(density), -1, jnp.int32)
        smoothing = self.fixed or self.selector.smoothing(choice)
        edf = smoothing.edf(density) if self.fixed else jnp.zeros_like(density[:, 0])
        plan = Plan(
            self._phase(index),
            index == self.final,
            smoothing,
            edf,
            density,
            jnp.zeros_like(smoothing.smoother),
        )
        still = Direction(zero, jnp.zeros_like(smoothing.smoother[:, 0]))
        return State(Point(*still, zero), plan, choice, index, index, zero + jnp.inf, still, still, zero)

    def enter(self, state: State, index: Int[Array, ""]) -> tuple[State, Stage]:
        objective, point = self.objective, state.point
        settled = point.log_scale - state.entry_scale > jnp.log(_SETTLED_SCALE)
        advance = (state.phase < self.final) & (settled | (state.repeats >= _MAX_REPEATS))
        phase, repeats = state.phase + advance, jnp.where(advance, 0, state.repeats)
        plan = state.plan._replace(phase=self._phase(phase), final=phase == self.final)

        def sums(block: Block, rows: Weighing) -> tuple[Array, Array, Array]:
            pull = objective.pull(block, rows)
            square = (rows.weight * rows.residual / (block.prob * block.noise)) ** 2 * block.count
            moments = column_sums([square, block.information * rows.curvature])
            return (
                block.bin(block.information * rows.weight, objective.nodes),
                block.bin(pull, objective.nodes),
                moments,
            )

        density, pull, (square, curvature) = objective.total(sums, point, plan)
        curves, choice = plan.smoothing.curves(point.dual), state.choice
        if self.selector:
            gain = objective.scale(point, plan) / jnp.maximum(curvature, 0.3 * plan.phase.stiffness)
            inflation = self.design.count / jnp.maximum(
                self.design.count - 1 - plan.edf.sum(), 0.1 * self.design.count
            )
            variance = (
                gain**2
                * jnp.maximum(square * inflation, 1e-3 * plan.phase.stiffness)
                / self.design.information
            )
            choice = self.selector.choose(curves, gain * pull, variance)
            smoothing = self.selector.smoothing(choice)
            edf = lax.cond(
                jnp.any(choice != state.choice), lambda: smoothing.edf(self.design.density), lambda: plan.edf
            )
            plan = plan._replace(smoothing=smoothing, edf=edf)
        plan = plan._replace(density=density, solver=plan.smoothing.solver(density, plan.phase.stiffness))

        # A term whose smoothing changed starts from the new smooth of its curve.
        changed = choice != state.choice
        redrawn = apply(plan.solver, plan.smoothing.project(density * curves))
        point = point._replace(dual=jnp.where(changed[:, None], redrawn, point.dual))
        steady = ~changed.any() & settled & (repeats > 0)
        last = plan.final & (steady | (repeats >= _MAX_REPEATS) | (settled & (repeats >= 3)))

        rounding = 20 * jnp.finfo(density.dtype).eps / objective.scale(point, plan)
        tolerance = jnp.maximum(jnp.where(last, self.settings.tol, _ROUGH_TOLERANCE), rounding)
        sweeps = jnp.where(last, self.settings.max_iter, min(_ROUGH_SWEEPS, self.settings.max_iter))
        state = state._replace(
            point=point,
            plan=plan,
            choice=choice,
            phase=phase,
            repeats=repeats + 1,
            entry_scale=point.log_scale,
            progress=jnp.zeros_like(state.progress),
        )
        if os.environ.get("DBG"):
            jax.debug.print(
                "ph {} s {} h {} deg {} w {} edf {}",
                phase,
                objective.scale(point, plan) * self.design.spread,
                plan.smoothing.share,
                plan.smoothing.degree,
                plan.smoothing.warp,
                plan.edf.sum(),
                ordered=True,
            )
        return state, Stage(plan, tolerance, sweeps, last)

    def sweep(self, state: State, plan: Plan) -> tuple[State, Float[Array, ""]]:
        point, smoothing, stiffness = state.point, plan.smoothing, plan.phase.stiffness
        pull, step = self.objective.step(point, plan)
        gradient = Direction(
            pull[0].sum(), smoothing.project(pull) - stiffness * smoothing.roughness(point.dual)
        )

        def along(gradient: Direction, direction: Direction | Point) -> Array:
            return gradient.intercept * direction.intercept + jnp.sum(
                gradient.dual * apply(smoothing.smoother, direction.dual)
            )

        # Polak and Ribiere's rule.
        progress = along(gradient, step)
        memory = (progress - along(state.gradient, step)) / jnp.where(
            state.progress > 0, state.progress, jnp.inf
        )
        memory = jnp.maximum(memory, 0)
        direction = Direction(
            step.intercept + memory * state.direction.intercept, step.dual + memory * state.direction.dual
        )
        table = smoothing.curves(direction.dual)

        def bend(block: Block, rows: Weighing) -> Array:
            square = block.information * (direction.intercept + block.read(table)) ** 2
            return column_sums([square * rows.curvature, square * rows.weight])

        # Newton's length, but under twice that of reweighted least squares, so that it cannot go uphill.
        newton, reweighted = self.objective.total(bend, point, plan)
        rough = stiffness * jnp.sum(
            apply(smoothing.smoother, direction.dual) * smoothing.roughness(direction.dual)
        )
        curvature = jnp.maximum(newton, 0.6 * reweighted) + rough
        length = along(gradient, direction) / jnp.where(curvature > 0, curvature, jnp.inf)
        moved = Point(
            point.intercept + length * direction.intercept,
            point.dual + length * direction.dual,
            point.log_scale + step.log_scale,
        )

        scale = self.objective.scale(point, plan)
        # The scale is known no better than the residuals are, and rounding limits both alike.
        change = jnp.maximum(jnp.sqrt(jnp.abs(progress) / stiffness) / scale, jnp.abs(step.log_scale))
        return state._replace(point=moved, direction=direction, gradient=gradient, progress=progress), change
