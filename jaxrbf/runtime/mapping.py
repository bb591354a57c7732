"""The choice between a loop and a batch axis."""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def each(function: Callable[[Any], Any], items: Any) -> Any:
    """Side by side on an accelerator. On a CPU in turn, so that each stops on its own and stays in cache."""
    return lax.map(function, items) if on_cpu() else jax.vmap(function)(items)
