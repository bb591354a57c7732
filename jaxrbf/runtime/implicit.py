"""Derivatives through a converged iteration, by the implicit function theorem.

Where z = update(z, theta), a change of theta moves z by the dz that solves (I - J) dz = d update, with J the
Jacobian of `update` in z. Nothing of the iteration that found z is kept. Derivatives of every order are right
if those of `update` are.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Bool, Float, Int

from jaxrbf.runtime.rules import Tree, push, ruled

_DIRECTIONS = 64  # kept between restarts of the linear solver
_MAX_PRODUCTS = 20 * _DIRECTIONS


def differentiable_fixed_point(update: Callable[[Tree], Tree], solution: Tree) -> Tree:
    """`solution`, with the derivative that it has as a fixed point of `update`, forward and reverse.

    `solution` is a pytree of floats, found without derivatives, and `update` closes over whatever is to be
    differentiated. It runs only when a derivative is asked for. I - J may be singular, so long as what is
    computed from the result does not depend on the directions that the fixed point leaves free.
    """
    flat, unravel = ravel_pytree(lax.stop_gradient(solution))
    traced = jax.make_jaxpr(lambda z: ravel_pytree(update(unravel(z)))[0])(flat)

    def explicit(z: Array, inputs: list[Any]) -> Array:
        return jax.core.eval_jaxpr(traced.jaxpr, inputs, z)[0]

    return unravel(ruled(flat, list(traced.consts), partial(_change, explicit)))


def with_derivative(value: Tree, again: Callable[..., Tree], *inputs: Any) -> Tree:
    """`value`, with the derivative of `again(*inputs)`, which equals it and is traced only for that."""
    leaves, structure = jax.tree.flatten(inputs)

    def on_leaves(given: list[Any]) -> Tree:
        return again(*jax.tree.unflatten(structure, given))

    return ruled(value, leaves, lambda _, given, changes: push(on_leaves, given, changes))


def differentiable_once(value: Array, message: str) -> Array:
    """`value`, but a derivative of its derivative raises."""

    def refuse(*_: Any) -> None:
        raise NotImplementedError(message)

    return ruled(
        value,
        [value],
        lambda _, inputs, changes: changes[0] * ruled(jnp.ones((), value.dtype), inputs, refuse),
    )


def linear_map(forward: Callable[[Array], Array], backward: Callable[[Array], Array], v: Array) -> Array:
    """`forward(v)`, for a constant square matrix whose transpose, `backward`, JAX cannot derive."""
    return lax.custom_linear_solve(lambda z: z, v, lambda _, b: forward(b), lambda _, b: backward(b))


def _change(
    update: Callable[[Array, list[Any]], Array], z: Array, inputs: list[Any], changes: list[Any]
) -> Array:
    def gap(z: Array) -> Array:
        return z - update(z, inputs)

    # Linearising inside the solvers, and the checkpoints, leave reverse mode only z and the inputs to keep.
    return lax.custom_linear_solve(
        lambda v: jax.jvp(gap, (z,), (v,))[1],
        push(jax.checkpoint(partial(update, z)), inputs, changes),
        solve=lambda _, target: _minimal_residual(jax.linearize(gap, z)[1], target),
        transpose_solve=lambda _, target: _minimal_residual(_transposed(gap, z), target),
    )


def _transposed(function: Callable[[Array], Array], at: Array) -> Callable[[Array], Array]:
    vjp = jax.vjp(function, at)[1]
    return lambda v: vjp(v)[0]


def _combined(amounts: Float[Array, "kept"], vectors: Float[Array, "kept size"]) -> Float[Array, "size"]:
    """amounts @ vectors, which XLA computes ten times slower on a CPU."""
    return jnp.sum(amounts[:, None] * vectors, axis=0)


class _Krylov(NamedTuple):
    solution: Float[Array, "size"]
    residual: Float[Array, "size"]
    direction: Float[Array, "size"]  # the next to try, of length 1
    directions: Float[Array, "kept size"]
    images: Float[Array, "kept size"]  # the operator at each of `directions`; orthonormal
    products: Int[Array, ""]
    exhausted: Bool[Array, ""]


def _minimal_residual(operator: Callable[[Array], Array], target: Float[Array, "size"]) -> Array:
    """Solve operator(v) = target by restarted GMRES, in the adaptive form of Jiranek and Rozloznik.

    JAX's own `gmres` fills its whole basis before it looks at the residual, or else divides by zero when the
    operator is singular.
    """
    eps = jnp.finfo(target.dtype).eps
    kept = min(_DIRECTIONS, len(target))
    size = jnp.max(jnp.abs(target))
    target = target / jnp.where(size > 0, size, 1)
    tolerance = eps ** (0.5 if eps < 1e-10 else 0.7) * jnp.linalg.norm(target)

    def unit(v: Array) -> Array:
        return v / jnp.maximum(jnp.linalg.norm(v), jnp.finfo(v.dtype).tiny)

    def unsolved(state: _Krylov) -> Array:
        return (
            (jnp.linalg.norm(state.residual) > tolerance)
            & ~state.exhausted
            & (state.products < _MAX_PRODUCTS)
        )

    def extend(state: _Krylov) -> _Krylov:
        slot = state.products % kept
        direction, image = state.direction, operator(state.direction)
        overlap = jnp.zeros(kept, target.dtype)
        for _ in range(2):  # twice is enough to keep Gram-Schmidt orthogonal
            more = jnp.where(jnp.arange(kept) < slot, jnp.sum(state.images * image, axis=1), 0)
            image, overlap = image - _combined(more, state.images), overlap + more
        direction = direction - _combined(overlap, state.directions)
        length = jnp.linalg.norm(image)
        exhausted = length <= 16 * eps * jnp.linalg.norm(direction)
        inverse = jnp.where(exhausted, 0, 1 / length)
        direction, image = direction * inverse, image * inverse
        amount = image @ state.residual
        residual = state.residual - amount * image
        stalled = jnp.linalg.norm(residual) > 0.9 * jnp.linalg.norm(state.residual)
        return _Krylov(
            solution=state.solution + amount * direction,
            residual=residual,
            direction=jnp.where(stalled & (slot < kept - 1), image, unit(residual)),
            directions=state.directions.at[slot].set(direction),
            images=state.images.at[slot].set(image),
            products=state.products + 1,
            exhausted=exhausted,
        )

    basis = jnp.zeros((kept, len(target)), target.dtype)
    start = _Krylov(
        jnp.zeros_like(target), target, unit(target), basis, basis, jnp.array(0), jnp.array(False)
    )
    return size * lax.while_loop(unsolved, extend, start).solution
