"""Traced programs that outlive the process.

JAX's compilation cache finds machine code by the program's lowered text, so every process still traces and
lowers it, which takes seconds. Here that text is found by the function's name and its arguments' types.
"""

import hashlib
import inspect
import os
import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, wraps
from pathlib import Path
from typing import Any

import jax
import jaxlib
from jax.export import Exported, export

from jaxrbf.data.options import is_traced
from jaxrbf.runtime.atomic import atomic_write

_shelf: "_Shelf | None" = None


def keep_programs(folder: Path) -> None:
    """Store in this folder what `kept_jit` traces. Nobody else may be able to write there: it holds code."""
    global _shelf
    _shelf = _Shelf(folder)


def kept_jit(function: Callable[..., Any], static_argnames: str | tuple[str, ...] = ()) -> Callable[..., Any]:
    """`jax.jit`, for a module's function whose static arguments are told apart by their `repr`."""
    static = (static_argnames,) if isinstance(static_argnames, str) else static_argnames
    jitted, signature = jax.jit(function, static_argnames=static), inspect.signature(function)

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if _shelf is None or is_traced((arguments, keywords)):
            return jitted(*arguments, **keywords)
        dynamic = signature.bind(*arguments, **keywords).arguments
        fixed = {name: dynamic.pop(name) for name in static}
        leaves, structure = jax.tree.flatten(dynamic)
        config = [jax.config.values[option] for option in ("jax_enable_x64", "jax_default_matmul_precision")]
        name = function.__module__, function.__qualname__
        description = name, fixed, structure, [jax.typeof(leaf) for leaf in leaves], config
        return _shelf.fetch(description, lambda: export(jitted)(**dynamic, **fixed))(**dynamic)

    return call


class _Shelf:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.loaded: dict[str, Callable[..., Any]] = {}

    def fetch(self, description: Any, trace: Callable[[], Exported]) -> Callable[..., Any]:
        name = hashlib.sha256(repr((_circumstances(), description)).encode()).hexdigest()
        if name not in self.loaded:
            path = self.folder / f"{name}.program"
            self.loaded[name] = jax.jit((_read(path) or _write(path, trace())).call)
        return self.loaded[name]


@cache
def _circumstances() -> tuple[Any, ...]:
    """All that shapes a program besides its arguments."""
    source = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    flags = sorted(item for item in os.environ.items() if item[0].startswith("JAX_"))
    device = jax.local_devices()[0].device_kind
    return hashlib.sha256(source).hexdigest(), jax.__version__, jaxlib.__version__, flags, device


def _read(path: Path) -> Exported | None:
    with suppress(Exception):  # one that is missing or damaged is traced again
        return pickle.loads(zlib.decompress(path.read_bytes()))  # which checks its sum
    return None


def _write(path: Path, program: Exported) -> Exported:
    with suppress(OSError), atomic_write(path) as file:  # a full disk only costs time
        file.write(zlib.compress(pickle.dumps(replace(program, _get_vjp=None))))  # nothing differentiates it
    return program
