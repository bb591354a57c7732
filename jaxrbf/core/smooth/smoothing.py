"""How each term is smoothed, and the linear algebra of one term's penalised fit.

A curve with coefficients theta = S a has penalty a'S(I - S)a, whose half-gradient is (I - S)a. Working
with this dual vector `a` needs neither S nor I - S inverted, and both are singular.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxrbf.core.smooth import blend
from jaxrbf.core.smooth.design import Design, bases, is_kind
from jaxrbf.core.smooth.inverses import inverse
from jaxrbf.data.problem import Settings

WIDE = 10.0  # a bandwidth of this many ranges leaves only the polynomial of the term's degree


def ridge(like: Array) -> float:
    """Keeps a system solvable where the rows say nothing. It steers the steps, not where they end."""
    return 1e-11 if like.dtype == jnp.float64 else 2e-6


def gram(
    functions: Float[Array, "... nodes size"], density: Float[Array, "... nodes"]
) -> Float[Array, "... size size"]:
    return jnp.swapaxes(functions, -1, -2) @ (functions * density[..., None])


@partial(jax.jit, static_argnums=0)
def product(subscripts: str, matrices: Array, vectors: Array) -> Array:
    """`einsum` at full precision. A CPU has no other, and asking for it there picks a far slower kernel."""
    cpu, others = (partial(jnp.einsum, subscripts, precision=name) for name in ("default", "highest"))
    return lax.platform_dependent(matrices, vectors, cpu=cpu, default=others)


def apply(matrices: Float[Array, "terms m n"], vectors: Float[Array, "terms n"]) -> Float[Array, "terms m"]:
    return product("tmn,tn->tm", matrices, vectors)


class Smoothing(NamedTuple):
    share: Float[Array, "terms"]  # the bandwidth over the range
    degree: Int[Array, "terms"]
    warp: Float[Array, "terms"]
    functions: Float[Array, "terms nodes size"]
    smoother: Float[Array, "terms size size"]
    solver: Float[Array, "terms size size"]  # from projected residuals to the dual vector of their smooth
    means: Float[Array, "terms size"]  # of the functions, over the information
    edf: Float[Array, "terms"]

    def curves(self, dual: Float[Array, "terms size"]) -> Float[Array, "terms nodes"]:
        return apply(self.functions, apply(self.smoother, dual))

    def project(self, table: Float[Array, "terms nodes"]) -> Float[Array, "terms size"]:
        return product("tns,tn->ts", self.functions, table)

    def roughness(self, dual: Float[Array, "terms size"]) -> Float[Array, "terms size"]:
        return dual - apply(self.smoother, dual)


def assemble(
    share: Array,
    degree: Array,
    warp: Array,
    functions: Array,
    density: Array,
    grams: Array,
    smoother: Array,
    settings: Settings,
) -> Smoothing:
    """Linear and factor terms are not smoothed, whatever was asked for."""
    linear, factor = is_kind(settings, "linear"), is_kind(settings, "factor")
    identity = jnp.eye(settings.resolution, dtype=share.dtype)
    if (plain := linear | factor).any():
        passed = identity * ((jnp.arange(len(identity)) <= 2) | factor[:, None])[:, None]
        share, degree, warp = jnp.where(plain, WIDE, share), jnp.where(plain, linear, degree), warp * ~plain
        smoother = jnp.where(plain[:, None, None], passed, smoother)
    fitted = grams @ smoother
    solver = inverse(fitted + identity - smoother + ridge(fitted) * identity)
    edf = jnp.maximum(jnp.sum(solver * jnp.swapaxes(fitted, 1, 2), axis=(1, 2)) - 1, 0)
    means = product("tns,tn->ts", functions, density)
    return Smoothing(share, degree, warp, functions, smoother, *lax.stop_gradient((solver, means)), edf)


def build(design: Design, share: Array, degree: Array, warp: Array, settings: Settings) -> Smoothing:
    """The smoothing with these values, as far as the basis and the distinct values allow."""
    degree = jnp.minimum(degree, design.axes.distinct - 1).astype(jnp.int32)
    share = jnp.clip(share, blend.finest(settings.resolution, degree).astype(share.dtype), 1e6)
    smoother = jax.vmap(blend.smoother, (0, 0, None))(share, degree, settings.resolution)
    functions = bases(design, warp, settings)
    return assemble(
        share, degree, warp, functions, design.density, gram(functions, design.density), smoother, settings
    )
