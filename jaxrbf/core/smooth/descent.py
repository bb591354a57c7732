"""The sweeps of the default method.

A sweep smooths every term's weighted residuals at once, so the order of the terms cannot matter, and
moves along the conjugate of that direction, which keeps correlated terms from taking hundreds of
sweeps. Between stages the phase moves on and, if automatic, the smoothness is chosen again.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxrbf.core.smooth.design import Block, Design
from jaxrbf.core.smooth.early import stand_in
from jaxrbf.core.smooth.hills import highest_hill, hill_sums
from jaxrbf.core.smooth.objective import Objective, Plan, Point
from jaxrbf.core.smooth.phases import Weighing, phases
from jaxrbf.core.smooth.selection import Selector
from jaxrbf.core.smooth.smoothing import Smoothing, apply
from jaxrbf.data.problem import Settings
from jaxrbf.rbf.loop import Stage
from jaxrbf.runtime.operations import column_sums

_ROUGH_TOLERANCE = 0.01  # of every stage but the last
_ROUGH_SWEEPS = 8  # and half as many more with each repeat
_LOCAL = 0.06  # the weight of the largest move at any node, so that a few rows left behind keep a stage going
_SETTLED_SCALE = 0.16  # a phase is repeated while a stage moves the log of the scale by more than this,
_MAX_REPEATS = 12  # but no more often than this
_LENIENCE = 0.35  # once a feature has been missed, the same bias raises the scale about three times as far
_MAX_CHOICES = 3  # stages of the final phase after which the smoothness stands, though it still wavers


class State(NamedTuple):
    point: Point
    plan: Plan
    choice: Int[Array, "terms"]
    phase: Int[Array, ""]
    repeats: Int[Array, ""]  # stages of this phase so far
    restarted: Bool[Array, ""]
    entry_scale: Float[Array, ""]
    change: Float[Array, ""]  # in the last sweep
    direction: Point
    gradient: Point  # of the sweep before
    progress: Float[Array, ""]  # its product with its own smooth; 0 starts the conjugation afresh


class Descent:
    """The default method as a `Smoother`. Without a `fixed` smoothing it chooses one."""

    def __init__(
        self, design: Design, fixed: Smoothing | None, scale: Array | None, settings: Settings
    ) -> None:
        self.design, self.settings = design, settings
        self.phases = phases(settings, design.density.dtype)
        self.final = len(self.phases.tuning) - 1
        early = stand_in(design, settings) if self.final else None
        self.objective = Objective(design, scale, settings, early)
        self.smoothing = fixed or Selector(design, settings)

    def _plan(self, index: Array, restarted: Array, smoothing: Smoothing) -> Plan:
        phase = jax.tree.map(lambda column: column[index], self.phases)
        phase = phase._replace(most_bias=jnp.where(restarted, _LENIENCE, 1) * phase.most_bias)
        return Plan(phase, index == self.final, phase.convex & ~restarted, smoothing)

    def start(self) -> State:
        zero, index, no = jnp.zeros_like(self.design.count), jnp.zeros((), jnp.int32), jnp.array(False)
        smoothing = self.smoothing.blank() if isinstance(self.smoothing, Selector) else self.smoothing
        still = Point(zero, jnp.zeros_like(smoothing.smoother[:, 0]), zero)
        choice = jnp.full(len(still.dual), -1, jnp.int32)
        plan = self._plan(index, no, smoothing)
        return State(still, plan, choice, index, index, no, zero + jnp.inf, zero, still, still, zero)

    def enter(self, state: State, index: Int[Array, ""]) -> tuple[State, Stage]:
        settled = jnp.abs(state.point.log_scale - state.entry_scale) < _SETTLED_SCALE
        settled &= state.change <= jnp.maximum(_ROUGH_TOLERANCE, self._rounding(state))
        if self.final:
            done = (state.phase < self.final) & (settled | (state.repeats >= _MAX_REPEATS))
            state = self._next_phase(state, done)
        steady = settled
        if isinstance(self.smoothing, Selector):
            before, state = state.choice, self._choose(state, self.smoothing)
            steady &= (state.repeats >= _MAX_CHOICES) | (jnp.all(state.choice == before))
        point, plan = state.point, state.plan
        last = plan.final & (steady | (state.repeats >= _MAX_REPEATS))

        tolerance = jnp.maximum(jnp.where(last, self.settings.tol, _ROUGH_TOLERANCE), self._rounding(state))
        sweeps = jnp.where(last, self.settings.max_iter, _ROUGH_SWEEPS * (2 + state.repeats) // 2)
        sweeps = jnp.minimum(sweeps, self.settings.max_iter)
        state = state._replace(
            repeats=state.repeats + 1, entry_scale=point.log_scale, progress=jnp.zeros_like(state.progress)
        )
        return state, Stage(plan, tolerance, sweeps, last)

    def _rounding(self, state: State) -> Float[Array, ""]:
        """The least change, in scales, that the precision can show."""
        return 20 * jnp.finfo(state.change.dtype).eps / self.objective.scale(state.point, state.plan)

    def _next_phase(self, state: State, done: Bool[Array, ""]) -> State:
        """Move on or, once, start again with a scale at which a missed feature is within reach."""
        objective, point = self.objective, state.point

        def hill() -> Array:
            early = state.plan._replace(final=jnp.array(False))
            sums = objective.total(partial(hill_sums, nodes=objective.nodes), point, early)
            return highest_hill(sums * self.design.information)

        height = lax.cond(done & ~state.restarted, hill, lambda: jnp.zeros_like(point.log_scale))
        raised = jnp.log(jnp.minimum(height * jnp.exp(point.log_scale), objective.largest_raise))
        restart = raised > point.log_scale
        phase, restarted = jnp.where(restart, 0, state.phase + done), state.restarted | restart
        return state._replace(
            point=point._replace(log_scale=jnp.maximum(raised, point.log_scale)),
            plan=self._plan(phase, restarted, state.plan.smoothing),
            phase=phase,
            repeats=jnp.where(done, 0, state.repeats),
            restarted=restarted,
        )

    def _choose(self, state: State, selector: Selector) -> State:
        objective, point, plan = self.objective, state.point, state.plan

        def sums(block: Block, rows: Weighing) -> tuple[Array, Array]:
            square = (rows.weight * rows.residual / (block.prob * block.noise)) ** 2 * block.count
            return objective.pull(block, rows), column_sums([square, block.information * rows.curvature])

        pull, (square, curvature) = objective.total(sums, point, plan)
        gain = objective.scale(point, plan) / jnp.maximum(curvature, 0.3 * plan.phase.stiffness)
        square = jnp.maximum(square / (1 - objective.spent(plan)), 1e-3 * plan.phase.stiffness)
        curves = plan.smoothing.curves(point.dual)
        may_flatten = plan.final & jnp.all(state.choice >= 0)
        choice = selector.choose(curves, gain * pull, gain**2 * square / self.design.information, may_flatten)

        changed = choice != state.choice
        smoothing = lax.cond(changed.any(), lambda: selector.smoothing(choice), lambda: plan.smoothing)
        # A term whose smoothing changed starts from the new smooth of its curve.
        redrawn = apply(smoothing.solver, smoothing.project(self.design.density * curves))
        point = point._replace(dual=jnp.where(changed[:, None], redrawn, point.dual))
        return state._replace(point=point, plan=plan._replace(smoothing=smoothing), choice=choice)

    def sweep(self, state: State, plan: Plan) -> tuple[State, Float[Array, ""]]:
        point, smoothing, stiffness = state.point, plan.smoothing, plan.phase.stiffness
        gradient, step = self.objective.step(point, plan)

        def along(gradient: Point, move: Point) -> Array:
            dual = jnp.sum(gradient.dual * apply(smoothing.smoother, move.dual))
            return gradient.intercept * move.intercept + dual

        # Polak and Ribiere's rule.
        progress, before = along(gradient, step), jnp.where(state.progress > 0, state.progress, jnp.inf)
        memory = jnp.maximum((progress - along(state.gradient, step)) / before, 0)
        direction = jax.tree.map(lambda new, old: new + memory * old, step, state.direction)
        table = smoothing.curves(direction.dual)

        def bend(block: Block, rows: Weighing) -> Array:
            square = block.information * (direction.intercept + block.read(table)) ** 2
            return column_sums([square * rows.curvature, square * rows.weight])

        # Newton's length, but under twice that of reweighted least squares, so that it cannot go uphill.
        newton, reweighted = self.objective.total(bend, point, plan)
        rough = jnp.sum(apply(smoothing.smoother, direction.dual) * smoothing.roughness(direction.dual))
        curvature = jnp.maximum(newton, 0.6 * reweighted) + stiffness * rough
        length = along(gradient, direction) / jnp.where(curvature > 0, curvature, jnp.inf)
        moved = jax.tree.map(lambda at, way: at + length * way, point, direction)
        moved = moved._replace(log_scale=point.log_scale + step.log_scale)

        local = plan.phase.convex * _LOCAL * jnp.max(jnp.where(self.design.shares > 0, jnp.abs(table), 0))
        change = jnp.maximum(jnp.sqrt(jnp.abs(progress) / stiffness), local) / self.objective.scale(
            point, plan
        )
        change = jnp.maximum(change, jnp.abs(step.log_scale))
        state = state._replace(
            point=moved, change=change, direction=direction, gradient=gradient, progress=progress
        )
        return state, change
