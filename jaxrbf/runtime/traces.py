"""Reading and rewriting a traced function's equations. Only users' own functions and stacks need this."""

from collections.abc import Callable, Hashable, Iterator
from functools import cache, lru_cache
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, subjaxprs


def equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """Those inside loops, branches and calls too."""
    yield from jaxpr.eqns
    for inner in subjaxprs(jaxpr):
        yield from equations(inner)


def rewritten(jaxpr: ClosedJaxpr, rule: Callable[[JaxprEqn], Callable[..., Any] | None]) -> ClosedJaxpr:
    """`rule` may give a function of its operands to replace an equation with, at any depth."""
    if not any(map(rule, equations(jaxpr.jaxpr))):
        return jaxpr

    @cache  # a function that is called twice stays one function
    def rewrite(part: Any) -> Any:
        if isinstance(part, Jaxpr):
            return part.replace(eqns=[rewrite_equation(equation) for equation in part.eqns])
        return part.replace(jaxpr=rewrite(part.jaxpr))

    def rewrite_equation(equation: JaxprEqn) -> JaxprEqn:
        if (replacement := rule(equation)) is None:
            return equation.replace(params={name: inside(value) for name, value in equation.params.items()})
        (call,) = jax.make_jaxpr(jax.jit(replacement))(*(variable.aval for variable in equation.invars)).eqns
        return call.replace(invars=equation.invars, outvars=equation.outvars)

    def inside(parameter: Any) -> Any:
        """Loops, branches and calls hold their bodies as parameters, alone or in tuples."""
        if isinstance(parameter, tuple) and any(map(_is_jaxpr, parameter)):
            return jax.tree.map(inside, parameter)
        return rewrite(parameter) if _is_jaxpr(parameter) else parameter

    return rewrite(jaxpr)


def _is_jaxpr(value: Any) -> bool:
    return isinstance(value, Jaxpr | ClosedJaxpr)


def fingerprint(part: Any) -> Hashable:
    """Equal for two traces only if they compute the same, with the same constants. Keep both alive.

    What cannot be hashed stands only for itself, so at worst a program is compiled again.
    """
    if _is_jaxpr(part):
        constants = tuple(map(_contents, getattr(part, "consts", ())))
        return _structure(getattr(part, "jaxpr", part)), constants
    if isinstance(part, tuple):
        return tuple(map(fingerprint, part))
    try:
        hash(part)
    except TypeError:
        return "unhashable", id(part)
    return part


@lru_cache(maxsize=32)  # a function under `jit` has the same trace every time, and it may be long
def _structure(jaxpr: Jaxpr) -> Hashable:
    numbers: dict[Any, int] = {}

    def names(*variables: Any) -> Hashable:
        return tuple(
            (v.aval, _contents(v.val) if isinstance(v, Literal) else numbers.setdefault(v, len(numbers)))
            for v in variables
        )

    inputs = names(*jaxpr.constvars), names(*jaxpr.invars)
    steps = (
        (e.primitive, fingerprint(tuple(e.params.items())), names(*e.invars, *e.outvars)) for e in jaxpr.eqns
    )
    return inputs, tuple(steps), names(*jaxpr.outvars)


def _contents(array: Any) -> bytes:
    is_key = jax.dtypes.issubdtype(jax.typeof(array).dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(array) if is_key else array).tobytes()
