"""Inverses of stacks of small matrices. A CPU takes them one at a time: `core.stacks` says why."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import sequential_vmap
from jaxtyping import Float

from jaxrbf.runtime.mapping import on_cpu


def _each(function: Callable[[Array], Array], matrices: Array) -> Array:
    one = sequential_vmap(function) if on_cpu() else function
    flat = lax.stop_gradient(matrices).reshape(-1, *matrices.shape[-2:])
    return jax.vmap(one)(flat).reshape(matrices.shape)


def inverse_root(matrices: Float[Array, "... n n"]) -> Float[Array, "... n n"]:
    """The inverses of their lower Cholesky factors, with no derivative."""

    def one(matrix: Array) -> Array:
        factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
        return lax.linalg.triangular_solve(factor, jnp.eye(len(matrix), dtype=matrix.dtype), lower=True)

    return _each(one, matrices)


@jax.custom_jvp
def inverse(matrices: Float[Array, "... n n"]) -> Float[Array, "... n n"]:
    return _each(jnp.linalg.inv, matrices)


inverse.defjvps(
    lambda change, inverses, _: (
        -jnp.einsum("...ij,...jk,...kl->...il", inverses, change, inverses, precision="highest")
    )
)
