"""Compiled programs, of which only the latest are kept.

Each holds two memory mappings for every kernel, and Linux aborts a process at 65,530 mappings. `jax.jit`
keeps a program for every shape that it has seen, for as long as its function lives.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any

import jax

_KEPT = 24


def compiled(function: Callable[..., Any], *arguments: Any, **static: Hashable) -> Any:
    """`function(*arguments, **static)`, under `jit` and with matrix products at full precision."""
    leaves, structure = jax.tree.flatten(arguments)
    return _program(function, tuple(static.items()), structure, tuple(map(jax.typeof, leaves)))(*arguments)


@lru_cache(maxsize=_KEPT)
def _program(function: Callable[..., Any], static: tuple, *_: Hashable) -> Callable[..., Any]:
    def program(*arguments: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*arguments, **dict(static))

    return jax.jit(program)
