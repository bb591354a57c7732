"""Factoring a stack of matrices one at a time, because on a CPU the whole stack at once can deadlock.

jaxlib cuts a large stack into tasks for XLA's thread pool, and waits for them on a thread of that same pool.
As many such calls at once as the pool has threads leave none to do the work. They may come from copies of a
program, or from independent operations of a single one.
"""

from collections.abc import Callable
from functools import cache, partial
from math import prod
from typing import Any

import jax
from jax import lax
from jax.custom_batching import sequential_vmap
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Primitive, jaxpr_as_fun
from jaxtyping import PyTree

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

    @cache  # a function that is called twice stays one function
    def rewrite(part: Any) -> Any:
        if isinstance(part, Jaxpr):
            return part.replace(eqns=[rewrite_equation(equation) for equation in part.eqns])
        return part.replace(jaxpr=rewrite(part.jaxpr))

    def rewrite_equation(equation: JaxprEqn) -> JaxprEqn:
        if equation.primitive in _LAPACK:
            return _in_a_loop(equation)
        return equation.replace(params={name: inside(value) for name, value in equation.params.items()})

    def inside(parameter: Any) -> Any:
        """Loops, branches and calls hold their bodies as parameters, alone or in tuples."""
        if isinstance(parameter, tuple) and any(map(_is_jaxpr, parameter)):
            return jax.tree.map(inside, parameter)
        return rewrite(parameter) if _is_jaxpr(parameter) else parameter

    outputs = jaxpr_as_fun(rewrite(jaxpr))(*jax.tree.leaves(arguments))
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def _is_jaxpr(value: Any) -> bool:
    return isinstance(value, Jaxpr | ClosedJaxpr)


def _in_a_loop(equation: JaxprEqn) -> JaxprEqn:
    operands: list[Any] = [variable.aval for variable in equation.invars]
    stack = max((operand.shape[:-2] for operand in operands), key=len)
    if prod(stack) <= 1 or all(operand.size * operand.shape[-1] <= _SERIAL_WORK for operand in operands):
        return equation

    loop = one_at_a_time(partial(equation.primitive.bind, **equation.params), len(stack))
    (call,) = jax.make_jaxpr(jax.jit(loop))(*operands).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)
