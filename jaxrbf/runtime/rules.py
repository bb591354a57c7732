"""A value with a rule for its derivative, as with `jax.custom_jvp`.

JAX drops the rule of a `custom_jvp` from a loop once it has differentiated that loop in reverse, and a second
derivative is then silently wrong. A primitive keeps its rule.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxrbf.runtime.settings import library_settings

Tree = TypeVar("Tree")
# From the value, the inputs and their changes, to the value's change. An input that does not vary has None.
Rule = Callable[[Any, list[Any], list[Any]], Any]

_ruled = Primitive("ruled")
_ruled.multiple_results = True


def ruled(value: Tree, inputs: list[Any], rule: Rule) -> Tree:
    """The value that `rule` gets has this derivative too, so that rule's own derivative is right."""
    leaves, structure = jax.tree.flatten(lax.stop_gradient(value))

    @library_settings()
    def on_leaves(leaves: list[Any], inputs: list[Any], changes: list[Any]) -> list[Any]:
        found = jax.tree.leaves(rule(jax.tree.unflatten(structure, leaves), inputs, changes))
        return [None if change.dtype == jax.dtypes.float0 else change for change in found]

    return jax.tree.unflatten(structure, _ruled.bind(*leaves, *inputs, size=len(leaves), rule=on_leaves))


def push(function: Callable[[list[Any]], Tree], inputs: list[Any], changes: list[Any]) -> Tree:
    """The change in `function(inputs)`, with no work spent on the inputs that do not vary."""
    varied = {i: change for i, change in enumerate(changes) if change is not None}

    def in_varied(values: dict[int, Any]) -> Tree:
        return function([values.get(i, value) for i, value in enumerate(inputs)])

    return jax.jvp(in_varied, ({i: inputs[i] for i in varied},), (varied,))[1]


def _itself(*operands: Any, size: int, rule: Rule) -> list[Any]:
    return list(operands[:size])


def _jvp(operands: Any, changes: Any, *, size: int, rule: Rule) -> tuple[list[Any], list[Any]]:
    values = _ruled.bind(*operands, size=size, rule=rule)
    inputs = [jnp.asarray(operand) for operand in operands[size:]]
    given = [None if isinstance(change, ad.Zero) else change for change in changes[size:]]
    found = rule(values, inputs, given) if jax.tree.leaves(given) else [None] * size
    zeros = (ad.Zero(jax.typeof(value).to_tangent_aval()) for value in values)
    return values, [zero if change is None else change for change, zero in zip(found, zeros, strict=True)]


def _batched(operands: Any, axes: Any, *, size: int, rule: Rule) -> tuple[list[Any], list[int]]:
    length = next(a.shape[axis] for a, axis in zip(operands, axes, strict=True) if axis is not None)
    values = [batching.bdim_at_front(a, axis, length) for a, axis in zip(operands[:size], axes, strict=False)]

    def on_batch(values: list[Any], inputs: list[Any], changes: list[Any]) -> list[Any]:
        return jax.vmap(rule, (0, list(axes[size:]), list(axes[size:])))(values, inputs, changes)

    return _ruled.bind(*values, *operands[size:], size=size, rule=on_batch), [0] * size


_ruled.def_impl(_itself)
_ruled.def_abstract_eval(_itself)
mlir.register_lowering(_ruled, mlir.lower_fun(_itself))
ad.primitive_jvps[_ruled] = _jvp
batching.primitive_batchers[_ruled] = _batched
