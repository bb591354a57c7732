"""The backfitting loop. A smoother says how to start, how to enter a stage and how to sweep."""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int


class Stage(NamedTuple):
    """A run of sweeps under one loss. Early stages only find a safe start for the last."""

    plan: Any  # whatever the smoother holds fixed during the stage
    tolerance: Float[Array, ""]  # the stage ends when a sweep moves less than this many scales,
    max_sweeps: Int[Array, ""]  # or after this many sweeps
    last: Bool[Array, ""]


class Smoother(Protocol):
    def start(self) -> Any:
        """The state before any sweep."""

    def enter(self, state: Any, index: Int[Array, ""]) -> tuple[Any, Stage]:
        """The state from which the stage with this index begins, and that stage."""

    def sweep(self, state: Any, plan: Any) -> tuple[Any, Float[Array, ""]]:
        """The state after every term has been updated once, and how far it moved, in scales."""


class Outcome(NamedTuple):
    state: Any
    stages: Int[Array, ""]
    sweeps: Int[Array, ""]
    converged: Bool[Array, ""]
    finished: Bool[Array, ""]


class _Sweeping(NamedTuple):
    state: Any
    sweeps: Int[Array, ""]
    change: Float[Array, ""]


def converge(smoother: Smoother) -> Outcome:
    """Sweep through the smoother's stages. All of them share one compiled body."""

    def run_stage(outcome: Outcome) -> Outcome:
        state, stage = smoother.enter(outcome.state, outcome.stages)

        def moving(now: _Sweeping) -> Array:
            return (now.change > stage.tolerance) & (now.sweeps < stage.max_sweeps)

        def sweep(now: _Sweeping) -> _Sweeping:
            state, change = smoother.sweep(now.state, stage.plan)
            return _Sweeping(state, now.sweeps + 1, change)

        end = lax.while_loop(moving, sweep, _Sweeping(state, zero, jnp.full_like(stage.tolerance, jnp.inf)))
        settled = end.change <= stage.tolerance
        return Outcome(end.state, outcome.stages + 1, outcome.sweeps + end.sweeps, settled, stage.last)

    zero, no = jnp.zeros((), jnp.int32), jnp.array(False)
    return lax.while_loop(lambda o: ~o.finished, run_stage, Outcome(smoother.start(), zero, zero, no, no))
