"""A curve is a table: linear between its nodes, and continued as a straight line beyond them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxrbf.runtime.backends import Array, backend

_MIDWAY = 0.4987  # keeps round numbers from where rounding would decide


def pick(
    values: Float[Array, "terms size"], index: Int[Array, "terms points"]
) -> Float[Array, "terms points"]:
    """From each term's own values."""
    return backend(values).take(values.ravel(), index + _starts(values, index.dtype))


def _starts(tables: Array, dtype: Any) -> Int[np.ndarray, "terms 1"]:
    return np.arange(0, tables.size, tables.shape[1], dtype=dtype)[:, None]


def _between(table: Float[Array, "*tables nodes"], node: Array, share: Array) -> Array:
    take = backend(table).take
    return take(table, node) + share * take(table[..., 1:] - table[..., :-1], node)


class Places(NamedTuple):
    """Where rows lie among every term's nodes. The nodes are numbered on from term to term."""

    node: Int[Array, "terms rows"]
    share: Float[Array, "terms rows"]

    @property
    def nearest(self) -> Int[Array, "terms rows"]:
        return self.node + (self.share > _MIDWAY)

    def along(self, nodes: int) -> Float[Array, "terms rows"]:
        """In nodes from each term's first."""
        return (self.node % nodes).astype(self.share.dtype) + self.share

    def within(self) -> "Places":
        """For a table that is flat beyond its nodes."""
        return Places(self.node, self.share.clip(0, 1))

    def each(self, tables: Float[Array, "terms nodes"]) -> Float[Array, "terms rows"]:
        return _between(tables.ravel(), self.node, self.share)

    def of_one(self, functions: Float[Array, "size nodes"]) -> Float[Array, "size rows"]:
        """For the places of one term."""
        return _between(functions, self.node[0], self.share[0])

    def read(self, tables: Float[Array, "terms nodes"]) -> Float[Array, "rows"]:
        return self.each(tables).sum(axis=0)

    def sums(self, nodes: int, *columns: Array) -> Float[Array, "columns terms nodes"]:
        """By interval. A column has one value for each row, or for each term and row."""
        sums = backend(self.share).bin_sums(self.node, columns, len(self.node) * nodes)
        return sums.reshape(len(columns), -1, nodes)

    def bin(self, nodes: int, values: Float[Array, "rows"]) -> Float[Array, "terms nodes"]:
        """The transpose of `read`: each row's value is shared between its two nodes."""
        return shared(*self.sums(nodes, values, self.share * values))

    def tally(self, nodes: int, label: Int[Array, "rows"], labels: int, *columns: Array) -> Array:
        """Columns x labels x terms x nodes: the sums of the rows with each label, at their nearest nodes."""
        size = len(self.node) * nodes
        sums = backend(self.share).bin_sums(
            self.nearest + size * label.astype(self.node.dtype), columns, labels * size
        )
        return sums.reshape(len(columns), labels, -1, nodes)


def class_of(values: Array, classes: int) -> Array:
    """The whole part, within 0 and `classes` - 1. NaN is in class 0, so that a failed fit ends in order."""
    xp = backend(values).xp
    return xp.fmin(xp.fmax(values, 0), classes - 1).astype("int32")


def shared(whole: Array, ahead: Array) -> Array:
    """From the sums of values by interval, and of their parts that go to the next node."""
    return whole - ahead + shifted(ahead)


def shifted(table: Array) -> Array:
    """One node further on."""
    xp = backend(table).xp
    return xp.concatenate([xp.zeros_like(table[..., :1]), table[..., :-1]], axis=-1)


def rises(nodes: Float[Array, "*tables nodes"], values: Array) -> Array:
    """The slope from each node on. That from the last has no meaning."""
    xp = backend(values).xp
    lengths = xp.diff(nodes, append=0)
    return xp.diff(values, append=0) / xp.where(lengths > 0, lengths, xp.inf)


def locate(nodes: Float[Array, "terms nodes"], x: Float[Array, "terms points"]) -> Places:
    ops, flat = backend(nodes), nodes.ravel()
    node = ops.count_up_to(nodes[:, 1:-1], x)
    node, lengths = node + _starts(nodes, node.dtype), flat[1:] - flat[:-1]
    return Places(
        node, (x - ops.take(flat, node)) / ops.take(ops.xp.where(lengths > 0, lengths, ops.xp.inf), node)
    )


class Basis(NamedTuple):
    """Tabulated functions, each of one term, with the penalty on its coefficient's square."""

    functions: Float[Array, "size nodes"]
    penalty: Float[Array, "size"]
    owner: Int[Array, "size"]

    def in_use(self) -> "Basis":
        used = backend(self.functions).needed(self.functions)
        return Basis(self.functions[used], self.penalty[used], self.owner[used])

    def on_used(self, function: Callable[["Basis"], Any]) -> Any:
        """After `in_use`: `function` of a leading part with all those in use. Its shapes must not vary."""
        return backend(self.functions).on_leading(
            lambda size: function(Basis(*(part[:size] for part in self))), self.functions.any(axis=1)
        )

    def tables(self, coefficients: Float[Array, "size"], terms: int) -> Float[Array, "terms nodes"]:
        return (
            (self.owner == backend(coefficients).xp.arange(terms)[:, None]) * coefficients
        ) @ self.functions

    def project(self, bins: Float[Array, "*sums terms nodes"]) -> Float[Array, "*sums size"]:
        """The transpose of `tables`."""
        return (self.functions @ bins.mT * (self.owner[:, None] == np.arange(bins.shape[-2]))).sum(axis=-1)

    def design(self, places: Places) -> Float[Array, "size rows"]:
        size, nodes = self.functions.shape
        start = nodes * (backend(self.functions).xp.arange(size, dtype=self.owner.dtype) - self.owner)
        return _between(
            self.functions.ravel(), places.node[self.owner] + start[:, None], places.share[self.owner]
        )
