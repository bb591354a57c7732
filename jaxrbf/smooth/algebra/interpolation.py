"""A curve is a table: linear between its nodes, and continued as a straight line beyond them."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxrbf.runtime.backends import Array, backend

_MIDWAY = 0.4987  # keeps round numbers from where rounding would decide


class Places(NamedTuple):
    """Where rows lie among every term's nodes. The nodes are numbered on from term to term."""

    node: Int[Array, "terms rows"]
    fraction: Float[Array, "terms rows"]  # of the way to the next node

    def each(self, tables: Float[Array, "terms nodes"]) -> Float[Array, "terms rows"]:
        return interpolate(tables.ravel(), self.node, self.fraction)

    def read(self, tables: Float[Array, "terms nodes"]) -> Float[Array, "rows"]:
        return self.each(tables).sum(axis=0)

    def bin(self, shape: tuple[int, ...], values: Float[Array, "rows"]) -> Float[Array, "terms nodes"]:
        """The transpose of `read`: each row's value is shared between its two nodes."""
        return shared(*self.sums(shape[-1], values, self.fraction * values))

    def sums(self, nodes: int, *columns: Array) -> Float[Array, "columns terms nodes"]:
        """By interval. A column has one value for each row, or for each term and row."""
        sums = backend(self.fraction).bin_sums(self.node, columns, len(self.node) * nodes)
        return sums.reshape(len(columns), -1, nodes)

    @property
    def nearest(self) -> Int[Array, "terms rows"]:
        return self.node + (self.fraction > _MIDWAY)

    def along(self, nodes: int) -> Float[Array, "terms rows"]:
        """In nodes from each term's first."""
        return (self.node % nodes).astype(self.fraction.dtype) + self.fraction

    def within(self) -> "Places":
        """For a table that is level beyond its nodes."""
        return Places(self.node, self.fraction.clip(0, 1))


def locate(nodes: Float[Array, "terms nodes"], x: Float[Array, "terms points"]) -> Places:
    ops, flat = backend(nodes), nodes.ravel()
    node = ops.count_up_to(nodes[:, 1:-1], x)
    node, lengths = node + _starts(nodes, node.dtype), flat[1:] - flat[:-1]
    lengths = ops.xp.where(lengths > 0, lengths, ops.xp.inf)
    return Places(node, (x - ops.take(flat, node)) / ops.take(lengths, node))


def interpolate(table: Float[Array, "*tables nodes"], node: Array, fraction: Array) -> Array:
    take = backend(table).take
    return take(table, node) + fraction * take(table[..., 1:] - table[..., :-1], node)


def slopes_of(nodes: Float[Array, "*tables nodes"], values: Array) -> Array:
    """The slope from each node on. That from the last has no meaning."""
    xp = backend(values).xp
    lengths = xp.diff(nodes, append=0)
    return xp.diff(values, append=0) / xp.where(lengths > 0, lengths, xp.inf)


def pick(values: Float[Array, "terms size"], index: Int[Array, "terms points"]) -> Array:
    """Each term's values at its indices."""
    return backend(values).take(values.ravel(), index + _starts(values, index.dtype))


def class_of(values: Array, classes: int) -> Array:
    """The whole part, within 0 and `classes` - 1. NaN is in class 0, so that a failed fit ends in order."""
    xp = backend(values).xp
    return xp.fmin(xp.fmax(values, 0), classes - 1).astype("int32")


def shared(whole: Array, ahead: Array) -> Array:
    """The sums at the nodes, from the sums by interval and their parts that go to the next node."""
    return whole - ahead + shifted(ahead)


def shifted(table: Array) -> Array:
    """One node further on."""
    xp = backend(table).xp
    return xp.concatenate([xp.zeros_like(table[..., :1]), table[..., :-1]], axis=-1)


def _starts(tables: Array, dtype: Any) -> Int[np.ndarray, "terms 1"]:
    return np.arange(0, tables.size, tables.shape[1], dtype=dtype)[:, None]
