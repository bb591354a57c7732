"""Factoring a stack of matrices one at a time, because on a CPU the whole stack at once can deadlock.

jaxlib cuts a large stack into tasks for XLA's thread pool, and waits for them on a thread of that same pool.
As many such calls at once as the pool has threads leave none to do the work. They may come from copies of a
program, or from independent operations of a single one.
"""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import jax
from jax import lax
from jax.custom_batching import sequential_vmap
from jax.extend.core import JaxprEqn, Primitive, jaxpr_as_fun
from jaxtyping import PyTree

from jaxrbf.runtime.traces import rewritten

_LAPACK = {value for value in vars(lax.linalg).values() if isinstance(value, Primitive)}
_SERIAL_WORK = 20_000  # matrices x order^3: a tenth of the smallest stack that was seen to deadlock


def one_at_a_time(function: Callable[..., PyTree], axes: int) -> Callable[..., PyTree]:
    """`function` over leading axes: a loop on a CPU, also under a caller's `vmap`. It has no reverse mode."""
    looped, stacked = sequential_vmap(function), function
    for _ in range(axes):
        looped, stacked = jax.vmap(looped), jax.vmap(stacked)
    return partial(lax.platform_dependent, cpu=looped, default=stacked)


def unstacked(function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    """`function(*arguments)`, with `one_at_a_time` for each factorisation or solve of a large stack."""
    jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    outputs = jaxpr_as_fun(rewritten(jaxpr, in_a_loop))(*jax.tree.leaves(arguments))
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def in_a_loop(equation: JaxprEqn) -> Callable[..., PyTree] | None:
    """For `traces.rewritten`."""
    if equation.primitive not in _LAPACK:
        return None
    operands: list[Any] = [variable.aval for variable in equation.invars]
    stack = max((operand.shape[:-2] for operand in operands), key=len)
    if prod(stack) <= 1 or all(operand.size * operand.shape[-1] <= _SERIAL_WORK for operand in operands):
        return None
    return one_at_a_time(partial(equation.primitive.bind, **equation.params), len(stack))
