"""Tables for the terms that the common nodes cannot hold: over two covariates, or over levels."""

from typing import Any, NamedTuple

from jaxtyping import Float, Int

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.tables import Places, locate, rises


class Codes(NamedTuple):
    """Each row's level."""

    code: Int[Array, "rows"]

    def read(self, table: Float[Array, "levels"]) -> Float[Array, "rows"]:
        return backend(table).take(table, self.code)

    def bin(self, shape: tuple[int, ...], values: Float[Array, "rows"]) -> Float[Array, "levels"]:
        return backend(values).bin_sums(self.code, [values], shape[0])[0]

    def nearest(self, width: int) -> Int[Array, "rows"]:
        return self.code

    def limited(self, limit: Array | float) -> "Codes":
        return self


class Cells(NamedTuple):
    """Where rows lie along each of two sides. A table over them is bilinear."""

    down: Places
    across: Places

    def read(self, table: Float[Array, "down across"]) -> Float[Array, "rows"]:
        take, flat, width = backend(table).take, table.ravel(), table.shape[1]
        cell, steps = self._cell(width), flat[1:] - flat[:-1]
        near, far = (take(flat[o:], cell) + self.across.share[0] * take(steps[o:], cell) for o in (0, width))
        return near + self.down.share[0] * (far - near)

    def bin(self, shape: tuple[int, ...], values: Float[Array, "rows"]) -> Float[Array, "down across"]:
        """The transpose of `read`."""
        ops, far = backend(values), values * self.down.share[0]
        ahead = [part * self.across.share[0] for part in (values - far, far)]
        corners = [values - far - ahead[0], ahead[0], far - ahead[1], ahead[1]]
        sums = ops.bin_sums(self._cell(shape[1]), corners, shape[0] * shape[1])
        # No row's cell is in the last line or column, so nothing rolls round.
        moved = (ops.xp.roll(own, o) for own, o in zip(sums[1:], (1, shape[1], shape[1] + 1), strict=True))
        return sum(moved, sums[0]).reshape(shape)

    def nearest(self, width: int) -> Int[Array, "rows"]:
        """Each row's node, in a flat table."""
        return self.down.nearest[0] * width + self.across.nearest[0]

    def products(self, down: Float[Array, "j down"], across: Float[Array, "k across"]) -> Array:
        """(j k) x rows: every function of one side times every one of the other."""
        first, second = self.down.of_one(down), self.across.of_one(across)
        return (first[:, None] * second).reshape(-1, first.shape[1])

    def at_nodes(self, side: int) -> "Cells":
        """Moved back to the last node along one side, where a table of slopes holds those of the cell."""
        return Cells(*(own._replace(share=own.share * (j != side)) for j, own in enumerate(self)))

    def limited(self, limit: Array | float) -> "Cells":
        """With no place further out than `limit`, which keeps sums finite."""
        return Cells(*(Places(node, share.clip(-(limit**0.5), limit**0.5)) for node, share in self))

    def _cell(self, width: int) -> Int[Array, "rows"]:
        return self.down.node[0] * width + self.across.node[0]


class Grid(NamedTuple):
    """One term's table."""

    term: Int[Array, ""]
    sides: Int[Array, "sides"]  # the terms whose columns it reads
    nodes: tuple[Float[Array, "nodes"], ...]  # along each; none for levels
    values: Array
    mass: Array  # each node's share of the rows

    def cells(self, x: Float[Array, "points terms"]) -> Any:
        xp, columns = backend(self.values).xp, x.T[self.sides]
        if self.nodes:
            return Cells(*(locate(own[None], columns[j, None]) for j, own in enumerate(self.nodes)))
        last = len(self.values) - 1
        return Codes(xp.where(columns[0] < 0, last, xp.minimum(columns[0], last)).astype("int32"))

    def at(self, x: Float[Array, "points terms"]) -> Float[Array, "points"]:
        return self.cells(x).read(self.values)

    def slope(self, x: Float[Array, "points terms"], side: int) -> Float[Array, "points"]:
        """Of a table over two sides, along one."""
        table = rises(self.nodes[side], self.values.swapaxes(side, 1)).swapaxes(side, 1)
        return self.cells(x).at_nodes(side).read(table)


def read_all(cells: tuple, tables: tuple[Array, ...], start: Float[Array, "rows"]) -> Float[Array, "rows"]:
    for own, table in zip(cells, tables, strict=True):
        start = start + own.read(table)
    return start


def bin_all(cells: tuple, like: tuple[Array, ...], values: Float[Array, "rows"]) -> tuple[Array, ...]:
    return tuple(own.bin(table.shape, values) for own, table in zip(cells, like, strict=True))
