"""The backfitting loop. A smoother says how to start, when a stage ends and how to sweep."""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxrbf.runtime.mapping import by_platform
from jaxrbf.runtime.unfinished import queued_loop

_SLOW_SHARE = 1 / 64  # of the folds of a grid, about so many take several times the usual sweeps


class Stage(NamedTuple):
    """A run of sweeps under one loss. Early stages only find a safe start for the last."""

    tolerance: Float[Array, ""]  # the stage ends when a sweep moves less than this many scales,
    max_sweeps: Int[Array, ""]  # or after this many sweeps


class Smoother(Protocol):
    @property
    def stages(self) -> list:
        """One entry for each."""

    def start(self) -> Any:
        """The state before any sweep."""

    def stage(self, index: Int[Array, ""]) -> Stage:
        """When the stage with this index ends."""

    def sweep(
        self, state: Any, index: Int[Array, ""], sweeps: Int[Array, ""]
    ) -> tuple[Any, Float[Array, ""]]:
        """The state after every term has been updated once, and how far it moved, in scales.

        The stage with this index has had so many `sweeps` before.
        """


class Outcome(NamedTuple):
    state: Any
    sweeps: Int[Array, ""]
    converged: Bool[Array, ""]


class _Sweeping(NamedTuple):
    state: Any
    sweeps: Int[Array, ""]
    change: Float[Array, ""]


def converge(smoother: Smoother) -> Outcome:
    """Sweep through the smoother's stages. All of them share one compiled body.

    On a CPU the few folds that run side by side stay in step. On an accelerator all folds form one queue.
    """

    def run_stage(index: Int[Array, ""], outcome: Outcome) -> Outcome:
        stage = smoother.stage(index)

        def moving(now: _Sweeping) -> Array:
            return (now.change > stage.tolerance) & (now.sweeps < stage.max_sweeps)

        def sweep(now: _Sweeping) -> _Sweeping:
            state, change = smoother.sweep(now.state, index, now.sweeps)
            return _Sweeping(state, now.sweeps + 1, change)

        loop = moving, sweep, _Sweeping(outcome.state, zero, jnp.full_like(stage.tolerance, jnp.inf))
        end = by_platform(lambda: lax.while_loop(*loop), lambda: queued_loop(*loop, tail=_SLOW_SHARE))
        return Outcome(end.state, outcome.sweeps + end.sweeps, end.change <= stage.tolerance)

    zero = jnp.zeros((), jnp.int32)
    return lax.fori_loop(
        0, len(smoother.stages), run_stage, Outcome(smoother.start(), zero, jnp.array(False))
    )
