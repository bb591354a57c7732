"""How each term is smoothed, and the linear algebra of one term's penalised fit.

A curve with coefficients theta = S a has penalty a'S(I - S)a, whose half-gradient is (I - S)a. Working
with this dual vector `a` needs neither S nor I - S inverted, and both are singular.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from jaxrbf.core.problem import Settings
from jaxrbf.core.smooth import blend
from jaxrbf.core.smooth.design import Design, bases, is_kind

WIDE = 10.0  # a bandwidth of this many ranges leaves only the polynomial of the term's degree


def ridge(like: Array) -> float:
    """Keeps a system solvable where the rows say nothing. It steers the steps, not where they end."""
    return 1e-11 if like.dtype == jnp.float64 else 2e-6


def gram(
    functions: Float[Array, "... nodes size"], density: Float[Array, "... nodes"]
) -> Float[Array, "... size size"]:
    return jnp.swapaxes(functions, -1, -2) @ (functions * density[..., None])


def apply(matrices: Float[Array, "terms m n"], vectors: Float[Array, "terms n"]) -> Float[Array, "terms m"]:
    return jnp.sum(matrices * vectors[:, None, :], axis=2)


class Smoothing(NamedTuple):
    share: Float[Array, "terms"]  # the bandwidth over the range
    degree: Int[Array, "terms"]
    warp: Float[Array, "terms"]
    functions: Float[Array, "terms nodes size"]
    smoother: Float[Array, "terms size size"]

    def curves(self, dual: Float[Array, "terms size"]) -> Float[Array, "terms nodes"]:
        return apply(self.functions, apply(self.smoother, dual))

    def project(self, table: Float[Array, "terms nodes"]) -> Float[Array, "terms size"]:
        return jnp.einsum("tns,tn->ts", self.functions, table)

    def roughness(self, dual: Float[Array, "terms size"]) -> Float[Array, "terms size"]:
        return dual - apply(self.smoother, dual)

    def _fitted(self, density: Float[Array, "terms nodes"]) -> Float[Array, "terms size size"]:
        return gram(self.functions, density) @ self.smoother

    def _system(self, fitted: Array, stiffness: ArrayLike) -> Array:
        identity = jnp.eye(fitted.shape[-1], dtype=fitted.dtype)
        return fitted + stiffness * (identity - self.smoother) + ridge(fitted) * identity

    def solver(
        self, density: Float[Array, "terms nodes"], stiffness: ArrayLike
    ) -> Float[Array, "terms size size"]:
        """From a term's projected, weighted partial residuals to the dual vector of their smooth."""
        return jnp.linalg.inv(self._system(self._fitted(density), stiffness))

    def edf(self, density: Float[Array, "terms nodes"]) -> Float[Array, "terms"]:
        fitted = self._fitted(density)
        return jnp.maximum(jnp.einsum("tij,tji->t", jnp.linalg.inv(self._system(fitted, 1)), fitted) - 1, 0)


def by_kind(smoothing: Smoothing, settings: Settings) -> Smoothing:
    """Linear and factor terms are not smoothed, whatever was asked for."""
    linear, factor = is_kind(settings, "linear"), is_kind(settings, "factor")
    smooth = ~(linear | factor)
    if smooth.all():
        return smoothing
    size = settings.resolution
    passed = jnp.eye(size, dtype=smoothing.share.dtype) * ((jnp.arange(size) <= 2) | factor[:, None])[:, None]
    return smoothing._replace(
        share=jnp.where(smooth, smoothing.share, WIDE),
        degree=jnp.where(smooth, smoothing.degree, linear),
        warp=smoothing.warp * smooth,
        smoother=jnp.where(smooth[:, None, None], smoothing.smoother, passed),
    )


def build(design: Design, share: Array, degree: Array, warp: Array, settings: Settings) -> Smoothing:
    """The smoothing with these values, as far as the basis and the distinct values allow."""
    share = jnp.clip(share, blend.finest(settings.resolution), 1e6)
    degree = jnp.minimum(degree, design.axes.distinct - 1).astype(jnp.int32)
    smoother = jax.vmap(blend.smoother, (0, 0, None))(share, degree, settings.resolution)
    return by_kind(Smoothing(share, degree, warp, bases(design, warp, settings), smoother), settings)
