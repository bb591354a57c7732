"""A curve is a table: linear between its nodes, and continued as a straight line beyond them."""

from typing import NamedTuple

from jaxtyping import Float, Int

from jaxrbf.runtime.backends import Array, backend

_MIDWAY = 0.4987  # keeps round numbers from where rounding would decide


def interval(nodes: Float[Array, "nodes"], x: Float[Array, "points"]) -> tuple[Array, Array]:
    """The node at which each point's interval starts, and the point's share of the way to the next."""
    ops = backend(nodes)
    node = ops.count_up_to(nodes[1:-1], x)
    lengths = nodes[1:] - nodes[:-1]
    return node, (x - ops.take(nodes, node)) / ops.take(ops.xp.where(lengths > 0, lengths, ops.xp.inf), node)


def between(table: Float[Array, "*tables nodes"], node: Array, share: Array) -> Array:
    take = backend(table).take
    return take(table, node) + share * take(table[..., 1:] - table[..., :-1], node)


def interpolate(nodes: Float[Array, "nodes"], table: Float[Array, "*tables nodes"], x: Array) -> Array:
    return between(table, *interval(nodes, x))


class Places(NamedTuple):
    """Where rows lie among every term's nodes. The nodes are numbered on from term to term."""

    node: Int[Array, "terms rows"]
    share: Float[Array, "terms rows"]

    @property
    def nearest(self) -> Int[Array, "terms rows"]:
        return self.node + (self.share > _MIDWAY)

    def within(self) -> "Places":
        """For a table that is flat beyond its nodes."""
        return Places(self.node, self.share.clip(0, 1))

    def each(self, tables: Float[Array, "terms nodes"]) -> Float[Array, "terms rows"]:
        return between(tables.ravel(), self.node, self.share)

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


def shared(whole: Array, ahead: Array) -> Array:
    """From the sums of values by interval, and of their parts that go to the next node."""
    return whole - ahead + shifted(ahead)


def shifted(table: Array) -> Array:
    """One node further on."""
    xp = backend(table).xp
    return xp.concatenate([xp.zeros_like(table[..., :1]), table[..., :-1]], axis=-1)


def locate(nodes: Float[Array, "terms nodes"], x: Float[Array, "points terms"]) -> Places:
    ops = backend(nodes)
    node, share = ops.vmap(interval, nodes, x.T)
    return Places(node + nodes.shape[1] * ops.xp.arange(len(nodes), dtype=node.dtype)[:, None], share)


class Basis(NamedTuple):
    """Tabulated functions, each of one term, with the penalty on its coefficient's square."""

    functions: Float[Array, "size nodes"]
    penalty: Float[Array, "size"]
    owner: Int[Array, "size"]

    def tables(self, coefficients: Float[Array, "size"], terms: int) -> Float[Array, "terms nodes"]:
        return (
            (self.owner == backend(coefficients).xp.arange(terms)[:, None]) * coefficients
        ) @ self.functions

    def project(self, bins: Float[Array, "*sums terms nodes"]) -> Float[Array, "*sums size"]:
        """The transpose of `tables`."""
        return (self.functions * bins[..., self.owner, :]).sum(axis=-1)

    def design(self, places: Places) -> Float[Array, "size rows"]:
        size, nodes = self.functions.shape
        start = nodes * (backend(self.functions).xp.arange(size, dtype=self.owner.dtype) - self.owner)
        return between(
            self.functions.ravel(), places.node[self.owner] + start[:, None], places.share[self.owner]
        )
