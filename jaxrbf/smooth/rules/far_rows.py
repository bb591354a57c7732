"""A line would pivot on leverage points beyond a long gap. It leaves them out, unless they lie on it."""

from collections.abc import Callable
from typing import NamedTuple

from jaxtyping import Bool, Int

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.rows import PlacedSample
from jaxrbf.smooth.state import State
from jaxrbf.smooth.working import Batch, Working

_AGREEING = 2.5  # standard errors of prediction


def is_far(batch: Batch) -> Bool[Array, "terms rows"]:
    """Outside a term's nodes, as only a line's far rows are."""
    return abs(batch.places[0].fraction - 0.5) > 0.6


def without_far_rows(batch: Batch, trusted: Bool[Array, "terms"]) -> Batch:
    """A row of count 0 may lie beyond the nodes without being far, and keeps the derivative in its count."""
    kept = ~(is_far(batch) & ~trusted[:, None]).any(axis=0) | (batch.count == 0)
    return batch._replace(count=batch.count * kept, mass=batch.mass * kept)


class _Attempt(NamedTuple):
    state: State
    trusted: Bool[Array, "terms"]
    left: Int[Array, ""]


def take_back_far_rows(
    fit: Callable[[Array], State], sample: PlacedSample, blank: State
) -> tuple[State, Array]:
    """`fit(trusted)` with no line's far rows, and again with those that agree. Also which lines those are.

    It is a loop, so that the fit is compiled once. `blank` is any state of the right shapes.
    """
    ops = backend(sample.count)

    def attempt(last: _Attempt) -> _Attempt:
        state = fit(last.trusted)
        working = ops.constant(sample).under(state.smoothness.warp).weighed(state.estimate).working
        agree = _agree(working) & (last.left == 2)
        return _Attempt(state, last.trusted | agree, ops.xp.where(agree.any(), 1, 0))

    first = _Attempt(blank, ops.xp.zeros_like(blank.varies), ops.xp.asarray(2))
    return ops.while_loop(lambda last: last.left > 0, attempt, first)[:2]


def _agree(working: Working) -> Bool[Array, "terms"]:
    """Most of a line's far rows must, counted by their leverage, since it will pass through the farthest."""
    xp, batch, far = backend(working.fitted).xp, working.batch, is_far(working.batch)
    place, near = batch.places[0].node + batch.places[0].fraction.clip(-1e12, 1e12), batch.count * ~far
    squares = (place - (near * place).sum(axis=1, keepdims=True) / near.sum(axis=1, keepdims=True)) ** 2
    leverage = squares / ((near * squares).sum(axis=1, keepdims=True) + 1e-9)
    agree = abs(working.standardised) < _AGREEING * xp.sqrt(1 + leverage)
    return (batch.mass * far * leverage * xp.where(agree, 1, -1)).sum(axis=1) > 0
