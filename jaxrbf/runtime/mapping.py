"""What is done one way on a CPU and another on an accelerator. Only the speed differs, and the rounding."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.lax import platform_dependent

_platform: ContextVar[str | None] = ContextVar("platform", default=None)


@contextmanager
def traced_for(platform: str | None) -> Iterator[None]:
    """Trace only this platform's forms. The library knows it for its own programs, and so starts sooner.

    Every form runs on every device: with "gpu", a CPU runs what an accelerator would.
    """
    token = _platform.set(platform)
    try:
        yield
    finally:
        _platform.reset(token)


def known_platform() -> str | None:
    return _platform.get()


def local_devices() -> list[Any]:
    """Those of the kind on which JAX now computes by default, which `jax.default_device` may have changed."""
    chosen = jax.default_device.value
    return jax.local_devices(backend=getattr(chosen, "platform", chosen))


def on_cpu() -> bool:
    """For the host's choices. A traced function may not know its device, and uses `by_platform`."""
    return (known_platform() or local_devices()[0].platform) == "cpu"


def by_platform(cpu: Callable[[], Any], accelerator: Callable[[], Any]) -> Any:
    """Under a caller's own transformations both are traced, and only that of the device is compiled."""
    if known_platform() is None:
        return platform_dependent(cpu=cpu, default=accelerator)
    return cpu() if on_cpu() else accelerator()


def each(function: Callable[[Any], Any], items: Any, on_cpu: int = 1, elsewhere: int | None = None) -> Any:
    """`function` of each item, with at most so many side by side; by default all on an accelerator.

    On a CPU few are best: each then stops on its own, and stays in the cache.
    """
    size, traced = len(jax.tree.leaves(items)[0]), jax.jit(function)  # so that it is traced once

    def in_groups(most: int) -> Any:
        if most <= 1:
            return lax.map(traced, items)
        if most >= size:
            return jax.vmap(traced)(items)
        groups = -(-size // most)
        index = jnp.minimum(jnp.arange(size + -size % groups), size - 1).reshape(groups, -1)
        results = lax.map(jax.vmap(traced), jax.tree.map(lambda leaf: leaf[index], items))
        return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:size], results)

    if min(on_cpu, size) == min(most := elsewhere or size, size):
        return in_groups(most)
    return by_platform(lambda: in_groups(on_cpu), lambda: in_groups(most))
