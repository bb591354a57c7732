"""Python callbacks that keep their 64 bits.

`jax.enable_x64` holds for one thread, and XLA runs callbacks on others, where JAX rounds their arguments and
results to 32 bits. So those cross as 32-bit words, and the callback switches the precision on for itself.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn

_CALLBACKS = ("pure_callback", "io_callback", "debug_callback")


def with_all_bits(equation: JaxprEqn) -> Callable[..., Any] | None:
    """For `traces.rewritten`."""
    if equation.primitive.name not in _CALLBACKS:
        return None
    takes: list[Any] = [variable.aval for variable in equation.invars]
    gives: list[Any] = [variable.aval for variable in equation.outvars]
    if not any(map(_is_wide, takes + gives)):
        return None
    original = equation.params["callback"]

    def callback(*words: Any) -> list[Any]:
        # Views of XLA's own buffers. A copy would wait for its threads, which may all be in callbacks.
        arguments = [_joined(np.asarray(part), like) for part, like in zip(words, takes, strict=True)]
        with jax.enable_x64(True):
            results = zip(original(*jax.device_put(arguments)), gives, strict=True)
            cast = (np.asarray(result).astype(like.dtype, casting="same_kind") for result, like in results)
            return [*map(_split, cast)]

    def replacement(*operands: Any) -> list[Any]:
        changed: dict[str, Any] = {"callback": callback}
        if "result_avals" in equation.params:
            changed["result_avals"] = tuple(
                jax.make_jaxpr(lambda *results: [*map(_split, results)])(*gives).out_avals
            )
        words = equation.primitive.bind(*map(_split, operands), **equation.params | changed)
        return [_joined(part, like) for part, like in zip(words, gives, strict=True)]

    return replacement


def _is_wide(values: Any) -> bool:
    return values.dtype.name in ("float64", "int64", "uint64", "complex128")


def _split(values: Any) -> Any:
    """With a last axis of words."""
    return values[..., None].view(np.uint32) if _is_wide(values) else values


def _joined(words: Any, like: Any) -> Any:
    return words.view(like.dtype)[..., 0] if _is_wide(like) else words
