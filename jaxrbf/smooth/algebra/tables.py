"""Every block's effect is a table, and every row has a place in it.

The first block's table holds a curve for each term, and its places are `Places`. A table over levels has
`Codes`, and one over two covariates `Corners`. All three can `read` a table at the rows, and `bin` the rows'
values into one.
"""

from functools import reduce
from operator import add
from typing import Any, NamedTuple

from jaxtyping import Float, Int

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.algebra.interpolation import Places, interpolate, locate, slopes_of


def read_all(places: tuple, tables: tuple[Array, ...]) -> Float[Array, "rows"]:
    """The sum of all blocks' effects at the rows."""
    return reduce(add, (place.read(table) for place, table in zip(places, tables, strict=True)))


def bin_all(places: tuple, like: tuple[Array, ...], values: Float[Array, "rows"]) -> tuple[Array, ...]:
    """The transpose of `read_all`."""
    return tuple(place.bin(table.shape, values) for place, table in zip(places, like, strict=True))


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


class Corners(NamedTuple):
    """Where rows lie along each of two sides. A table over them is bilinear."""

    down: Places
    across: Places

    def read(self, table: Float[Array, "down across"]) -> Float[Array, "rows"]:
        flat, width = table.ravel(), table.shape[1]
        near, far = (interpolate(flat[o:], self._cell(width), self.across.fraction[0]) for o in (0, width))
        return near + self.down.fraction[0] * (far - near)

    def bin(self, shape: tuple[int, ...], values: Float[Array, "rows"]) -> Float[Array, "down across"]:
        ops, width, far = backend(values), shape[1], values * self.down.fraction[0]
        ahead = [part * self.across.fraction[0] for part in (values - far, far)]
        corners = [values - far - ahead[0], ahead[0], far - ahead[1], ahead[1]]
        first, *others = ops.bin_sums(self._cell(width), corners, shape[0] * width)
        # No row's cell is in the last line or column, so nothing rolls round.
        return sum(map(ops.xp.roll, others, (1, width, width + 1)), first).reshape(shape)

    def nearest(self, width: int) -> Int[Array, "rows"]:
        """Each row's node, in a flat table."""
        return self.down.nearest[0] * width + self.across.nearest[0]

    def limited(self, limit: Array | float) -> "Corners":
        """With no place further out than `limit`, which keeps sums finite."""
        return Corners(*(Places(node, fraction.clip(-(limit**0.5), limit**0.5)) for node, fraction in self))

    def products(self, down: Float[Array, "j down"], across: Float[Array, "k across"]) -> Array:
        """(j k) x rows: every function of one side times every one of the other."""
        first = interpolate(down, self.down.node[0], self.down.fraction[0])
        second = interpolate(across, self.across.node[0], self.across.fraction[0])
        return (first[:, None] * second).reshape(len(down) * len(across), first.shape[1])

    def at_nodes(self, side: int) -> "Corners":
        """Moved back to the last node along one side, where a table of slopes holds those of the cell."""
        return Corners(*(Places(node, fraction * (j != side)) for j, (node, fraction) in enumerate(self)))

    def _cell(self, width: int) -> Int[Array, "rows"]:
        return self.down.node[0] * width + self.across.node[0]


class TermTable(NamedTuple):
    """The table of a term that is a block by itself."""

    term: Int[Array, ""]
    sides: Int[Array, "sides"]  # the terms whose columns it reads
    nodes: tuple[Float[Array, "nodes"], ...]  # along each; none for levels
    values: Array
    mass: Array  # each node's share of the rows

    def places(self, x: Float[Array, "points terms"]) -> Any:
        xp, columns = backend(self.values).xp, x.T[self.sides]
        if self.nodes:
            return Corners(*(locate(nodes[None], columns[j, None]) for j, nodes in enumerate(self.nodes)))
        last = len(self.values) - 1
        return Codes(xp.where(columns[0] < 0, last, xp.minimum(columns[0], last)).astype("int32"))

    def at(self, x: Float[Array, "points terms"]) -> Float[Array, "points"]:
        return self.places(x).read(self.values)

    def slope(self, x: Float[Array, "points terms"], side: int) -> Float[Array, "points"]:
        """Of a table over two sides, along one."""
        slopes = slopes_of(self.nodes[side], self.values.swapaxes(side, 1)).swapaxes(side, 1)
        return self.places(x).at_nodes(side).read(slopes)
