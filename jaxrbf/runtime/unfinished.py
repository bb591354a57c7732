"""Loops and branches that, under `vmap`, spend work only on the items that need it.

JAX's own rules run every item of a loop until the slowest is done, and both sides of every branch.
"""

from collections.abc import Callable
from functools import partial
from math import ceil, prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap, sequential_vmap
from jaxtyping import Bool, Int

from jaxrbf.runtime.mapping import by_platform
from jaxrbf.runtime.settings import library_settings

_PASSES = 8  # in which a queue steps all of its items once
_LEAST_BYTES = 2**25  # of the states in a pass. With fewer, an accelerator would wait for its launches


def queued_loop(
    condition: Callable[[Any], Array], body: Callable[[Any], Any], state: Any, tail: float = 0.0
) -> Any:
    """`lax.while_loop`, with no derivative. Nested `vmap`s make one batch.

    A CPU runs the items in turn. An accelerator gathers some that are unfinished, steps them and writes them
    back. `tail` is the share of the items that may take far longer than the rest. Those finish in a narrower
    loop, for which the body is compiled again.
    """
    goes_on, of_condition = _explicit(condition, state)
    step, of_body = _explicit(body, state)
    loop = _Loop(
        lambda constants, now: goes_on(constants[0], now),
        lambda constants, now: step(constants[1], now),
        tail,
    )
    operands = lax.stop_gradient(((of_condition, of_body), state))
    unbatched = jax.tree.map(lambda _: frozenset(), operands[0])
    return by_platform(
        lambda: sequential_vmap(loop.finish)(*operands), lambda: _batched(loop, (), unbatched)(*operands)
    )


def cond(condition: Bool[Array, ""], costly: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """`lax.cond`. Under `vmap`, `costly` runs only if some item takes it, and `otherwise` always.

    Either may then run for an item that does not take it, so both must have finite derivatives there.
    """
    taken, is_batched = _largest(jnp.asarray(condition))
    found = lax.cond(taken, costly, otherwise)
    return jax.tree.map(partial(jnp.where, condition | ~is_batched), found, otherwise())


def largest_in_batch(value: Int[Array, ""] | int) -> Int[Array, ""]:
    """The value; or under `vmap` the largest of all the items', by which a switch takes one branch."""
    return _largest(jnp.asarray(value))[0]


@custom_vmap
def _largest(value: Array) -> tuple[Array, Bool[Array, ""]]:
    """And whether there is a batch: a constant, so that without one the compiler drops `cond`'s select."""
    return value, jnp.array(False)


@_largest.def_vmap
def _(size: int, batched: list[bool], values: Array) -> tuple[tuple[Array, Array], tuple[bool, bool]]:
    return (_largest(values.max(initial=values.dtype.type(0)))[0], jnp.array(True)), (False, False)


def _explicit(function: Callable[[Any], Any], state: Any) -> tuple[Callable[[list, Any], Any], list]:
    """The function with the arrays that it closes over as a first argument, and those arrays."""
    traced, shapes = jax.make_jaxpr(jax.jit(function), return_shape=True)(state)  # `jit` spares retracing
    jaxpr, structure = traced.jaxpr, jax.tree.structure(shapes)

    def explicit(constants: list, state: Any) -> Any:
        return jax.tree.unflatten(structure, jax.core.eval_jaxpr(jaxpr, constants, *jax.tree.leaves(state)))

    return explicit, list(traced.consts)


class _Loop(NamedTuple):
    """Its functions take an item's constants and its state."""

    goes_on: Callable[[Any, Any], Array]
    step: Callable[[Any, Any], Any]
    tail: float

    def finish(self, constants: Any, state: Any) -> Any:
        return lax.while_loop(partial(self.goes_on, constants), partial(self.step, constants), state)


def _batched(loop: _Loop, shape: tuple[int, ...], axes: Any) -> Callable[[Any, Any], Any]:
    """The loop for a batch of this shape. The state has all of the batch's axes.

    `axes` holds the set of those that each constant has, with -1 for the innermost `vmap`'s.
    """

    @custom_vmap
    def run(constants: Any, state: Any) -> Any:
        if not shape:
            return loop.finish(constants, state)
        flat = jax.tree.map(lambda leaf: leaf.reshape(prod(shape), *leaf.shape[len(shape) :]), state)
        ends = _in_a_queue(loop, shape, axes, constants, flat) if prod(shape) else flat
        return jax.tree.map(lambda end, leaf: end.reshape(leaf.shape), ends, state)

    @run.def_vmap
    @library_settings()
    def _(size: int, batched: list[Any], constants: Any, state: Any) -> tuple[Any, Any]:
        more = jax.tree.map(
            lambda leaf_axes, has: leaf_axes | {-1 - len(shape)} if has else leaf_axes, axes, batched[0]
        )
        state = jax.tree.map(
            lambda leaf, has: leaf if has else lax.broadcast(leaf, (size,)), state, batched[1]
        )
        return _batched(loop, (size, *shape), more)(constants, state), jax.tree.map(lambda _: True, state)

    return run


def _in_a_queue(loop: _Loop, shape: tuple[int, ...], axes: Any, constants: Any, states: Any) -> Any:
    """For states with one axis of items. The first of the unfinished go first, so the slow start early."""
    size = prod(shape)
    items = jnp.arange(size, dtype=jnp.int32)

    def of_items(function: Callable[[Any, Any], Any], index: Int[Array, "width"], states: Any) -> Any:
        places = jnp.unravel_index(index, shape)
        picked = jax.tree.map(
            lambda leaf, leaf_axes: _pick(leaf, tuple(places[axis] for axis in sorted(leaf_axes))),
            constants,
            axes,
        )
        in_axes = jax.tree.map(lambda leaf_axes: 0 if leaf_axes else None, axes)
        return jax.vmap(function, (in_axes, 0))(picked, states)

    def one_pass(
        function: Callable[[Any, Any], Any], width: int, now: tuple[Any, Array]
    ) -> tuple[Any, Array]:
        states, unfinished = now
        slots = jnp.where(unfinished, jnp.cumsum(unfinished, dtype=jnp.int32) - 1, width)
        index = (size + items[:width]).at[slots].set(items, mode="drop")
        # Spare slots repeat an item, which asks for no further step or branch. They are not written back.
        source = jnp.where(index < size, index, jnp.minimum(index[0], size - 1))
        moved = of_items(function, source, jax.tree.map(lambda leaf: _pick(leaf, (source,)), states))
        return jax.tree.map(
            lambda leaf, part: leaf.at[index].set(part, mode="drop", unique_indices=True),
            now,
            (moved, of_items(loop.goes_on, source, moved)),
        )

    item_bytes = sum(leaf.size * leaf.itemsize for leaf in jax.tree.leaves(states)) / size
    width, last = ceil(max(size / _PASSES, _LEAST_BYTES / item_bytes)), int(loop.tail * size)
    if width >= size:
        return of_items(loop.finish, items, states)
    now = states, of_items(loop.goes_on, items, states)
    now = lax.while_loop(lambda now: now[1].sum() > last, partial(one_pass, loop.step, width), now)
    return (one_pass(loop.finish, last, now) if last else now)[0]


def _pick(values: Array, index: tuple[Array, ...]) -> Array:
    return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False) if index else values
