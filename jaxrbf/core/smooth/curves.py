"""A fitted curve is a table: linear between its nodes, and continued as a straight line beyond them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxrbf.core.smooth.blocks import map_rows
from jaxrbf.runtime.operations import take


def locate(
    nodes: Float[Array, "terms nodes"], x: Float[Array, "points terms"]
) -> tuple[Int[Array, "points terms"], Float[Array, "points terms"], Float[Array, "points terms"]]:
    """Each point's interval, as an index into the flattened table, its share of it, and the length."""
    terms, size = nodes.shape  # a power of two
    starts = nodes.at[:, -1].set(jnp.inf).ravel()

    def halve(step: Array, index: Array) -> Array:
        ahead = index + (jnp.int32(size // 2) >> step.astype(jnp.int32))
        return jnp.where(take(starts, ahead) <= x, ahead, index)

    first = jnp.broadcast_to(size * jnp.arange(terms, dtype=jnp.int32), x.shape)
    index = jax.lax.fori_loop(0, size.bit_length() - 1, halve, first)
    index = jnp.minimum(index, first + size - 2)
    start = take(nodes.ravel(), index)
    length = take(nodes.ravel(), index + 1) - start
    length = jnp.where(length > 0, length, jnp.inf)
    return index, (x - start) / length, length


class Curves(NamedTuple):
    nodes: Float[Array, "terms nodes"]
    values: Float[Array, "terms nodes"]
    slack: Float[Array, "terms nodes"]  # added to the scale, where a curve is too stiff for so little noise
    coordinate: Float[Array, "terms nodes"]  # with `excess` and `share`, enough to rebuild the smoothers
    excess: Float[Array, "terms nodes"]
    share: Float[Array, "terms"]  # the bandwidth along the coordinate
    uneven: Float[Array, "terms"]  # the evidence that the noise varies along a term, as a normal deviate
    stranded: Float[Array, "terms"]  # rows so far from all others that nothing checks them
    narrowest: Bool[Array, "terms"]  # the bandwidth is the least that the basis resolves

    def _read(self, x: Float[Array, "points terms"]) -> tuple[Array, Array]:
        index, share, length = locate(jnp.asarray(self.nodes), x)
        values = jnp.ravel(self.values)
        start = take(values, index)
        rise = take(values, index + 1) - start
        return start + share * rise, jnp.where(jnp.isnan(x), x, rise / length)

    def components(self, x: Float[Array, "points terms"]) -> Float[Array, "points terms"]:
        return map_rows(lambda block: self._read(block)[0], x)

    def slack_at(self, x: Float[Array, "points terms"]) -> Float[Array, "points"]:
        return jnp.maximum(self._replace(values=self.slack).components(x), 0).sum(axis=1)

    def slopes(self, x: Float[Array, "points terms"]) -> Float[Array, "points terms"]:
        return map_rows(lambda block: self._read(block)[1], x)
