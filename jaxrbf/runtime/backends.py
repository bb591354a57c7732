"""One source for NumPy and JAX.

Shared code asks `backend` for the module that suits its arrays. That module has `xp`, the array namespace,
and the few operations that the two libraries spell differently. JAX is imported only for JAX's arrays.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from jaxrbf.runtime import in_numpy

Array = Any  # of either library
_NUMPYS = (np.ndarray, np.generic)


def backend(array: Array) -> Any:
    return in_numpy if isinstance(array, _NUMPYS) else import_module("jaxrbf.runtime.in_jax")


def ridge(dtype: np.dtype) -> float:
    """The share of its diagonal that keeps a singular matrix, summed in this precision, solvable."""
    return float(np.finfo(dtype).eps) ** 0.65


def has_accelerator() -> bool:
    """JAX takes a second to import, so it is asked only if one of its plugins for a GPU is installed."""
    return find_spec("jax_plugins") is not None and not import_module("jaxrbf.runtime.mapping").on_cpu()


def is_jax(value: Any) -> bool:
    return "jax" in sys.modules and isinstance(value, sys.modules["jax"].Array)


def is_traced(value: Any) -> bool:
    """Whether a value is known only by its shape, inside a caller's `jit`, `vmap` or `grad`."""
    jax = sys.modules.get("jax")
    return jax is not None and any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def is_tracing() -> bool:
    return is_traced(import_module("jax.numpy").zeros(()))


def leafwise(function: Callable[..., Any], *records: Any) -> Any:
    """`jax.tree.map`, for arrays in tuples."""
    first = records[0]
    if not isinstance(first, tuple):
        return None if first is None else function(*records)
    parts = zip(*records, strict=True)
    leaves = [function(*of) if isinstance(of[0], _NUMPYS) else leafwise(function, *of) for of in parts]
    return tuple.__new__(type(first), leaves)


def in_float64(values: Array) -> np.ndarray:
    return np.asarray(values, np.float64 if np.result_type(values).kind == "f" else None)
