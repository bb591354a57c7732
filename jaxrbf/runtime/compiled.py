"""Compiled programs, of which only the latest are kept.

Each holds two memory mappings for every kernel, and Linux aborts a process at 65,530 mappings. `jax.jit`
keeps a program for every shape that it has seen, for as long as its function lives.
"""

import os
from collections.abc import Callable, Hashable
from functools import cache, lru_cache, partial
from typing import Any

import jax

from jaxrbf.runtime.backends import is_traced, is_tracing
from jaxrbf.runtime.mapping import known_platform, local_devices, traced_for
from jaxrbf.runtime.meshes import on_any_mesh
from jaxrbf.runtime.settings import library_settings

_KEPT = 24
# Our programs are hundreds of small kernels. On a CPU these halve their compilation, and spare loops copies.
_CPU_OPTIONS: dict[str, Any] = {
    "xla_backend_optimization_level": 1,
    "xla_cpu_copy_insertion_use_region_analysis": True,
    "xla_cpu_use_fusion_emitters": False,
}
_ONE_THREAD = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner", "xla_cpu_multi_thread_eigen": False}
# On a GPU, timing several versions of each kernel takes most of the compilation, and gains a fit nothing.
_GPU_OPTIONS = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}


def compiled(function: Callable[..., Any], *arguments: Any, **static: Hashable) -> Any:
    """`function(*arguments, **static)`, under `jit` and the library's settings."""
    leaves, structure = jax.tree.flatten(arguments)
    device = None if is_traced(leaves) or is_tracing() else _platform_of(leaves)
    types = structure, tuple(map(jax.typeof, leaves))
    return _program(function, tuple(static.items()), device, known_platform() or device, types)(*arguments)


def compiler_options(platform: str, one_thread: bool = False) -> dict[str, Any]:
    """Only the outermost program can have any. An option that the user has set is left as it is."""
    on_cpu = _CPU_OPTIONS | _ONE_THREAD if one_thread else _CPU_OPTIONS
    wanted = on_cpu if platform == "cpu" else _GPU_OPTIONS
    return {name: value for name, value in wanted.items() if not _is_set(name) and _is_known(name, value)}


def _is_set(name: str) -> bool:
    """In XLA_FLAGS, or through JAX's setting that stands for it."""
    if name == "xla_backend_optimization_level" and jax.config.read("jax_disable_most_optimizations"):
        return True
    return name in os.environ.get("XLA_FLAGS", "")


@cache
def _is_known(name: str, value: Any) -> bool:
    """XLA's options come and go."""
    try:
        jax.jit(lambda: None).lower().compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True


def _platform_of(leaves: list[Any]) -> str:
    """JAX computes where an argument has been put, or else on its default device."""
    committed = (leaf for leaf in leaves if isinstance(leaf, jax.Array) and leaf.committed)
    placed = (device for leaf in committed for device in leaf.devices())
    return (next(placed, None) or local_devices()[0]).platform


@lru_cache(maxsize=_KEPT)
def _program(
    function: Callable[..., Any], static: tuple, device: str | None, platform: str | None, _types: Hashable
) -> Callable[..., Any]:
    """`device` is None inside a caller's trace. `platform`, if it is known, is the one to trace for."""

    def program(*arguments: Any) -> Any:
        with library_settings(), traced_for(platform):
            return on_any_mesh(partial(function, **dict(static)), *arguments)

    return jax.jit(program, compiler_options=compiler_options(device) if device else None)
