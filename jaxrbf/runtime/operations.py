"""Array operations that both methods use, in the form that XLA runs fastest."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def take(values: Array, index: Array) -> Array:
    """Along the last axis, without the checks of an index that is known to be in range."""
    return values.at[..., index].get(**IN_BOUNDS)


def column_sums(columns: list[Float[Array, "rows"]]) -> Float[Array, "columns"]:
    """Several sums in one pass."""
    zeros = [jnp.zeros((), column.dtype) for column in columns]
    return jnp.stack(
        lax.reduce(columns, zeros, lambda a, b: [p + q for p, q in zip(a, b, strict=True)], (0,))
    )
