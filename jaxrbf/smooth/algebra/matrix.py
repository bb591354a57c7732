"""The model matrix, which gives the normal equations and the variance of the fitted values.

It is held in one of two forms, and callers need not know which.
"""

from collections.abc import Callable, Iterator
from itertools import combinations_with_replacement, product

import numpy as np
from jaxtyping import Float

from jaxrbf.runtime.backends import Array, backend, leafwise
from jaxrbf.runtime.blocks import over_blocks, slices
from jaxrbf.runtime.threads import in_threads
from jaxrbf.smooth.algebra.blocks import Blocks
from jaxrbf.smooth.algebra.levels import Levels
from jaxrbf.smooth.algebra.system import Normal, System

BINNED_ROWS = 2**17  # that are binned at a time: enough to pay for a table of nodes x nodes
_ROWS_PER_NODE = 32  # beyond which binning is the faster
Pick = Callable[[Array], Array]  # takes some of the rows from the last axis of an array


def model_matrix(blocks: Blocks, places: tuple) -> "DenseMatrix | BinnedMatrix":
    fraction, nodes = places[0].fraction, blocks.basis.functions.shape[1]
    if backend(fraction).xp is np and not blocks.others and fraction.shape[1] > _ROWS_PER_NODE * nodes:
        return BinnedMatrix(blocks, places)
    return DenseMatrix(blocks, places)


class DenseMatrix:
    """The dense blocks' functions at the rows, a part of the rows at a time; and the others' codes."""

    def __init__(self, blocks: Blocks, places: tuple) -> None:
        diagonal = [j for j, block in enumerate(blocks.all) if block.is_diagonal]
        self._codes, self._sizes = [places[j].code for j in diagonal], [blocks.all[j].size for j in diagonal]
        ops, rows = backend(places[0].fraction), places[0].fraction.shape[1]
        self._parts = ops.in_parts(lambda pick: blocks.design(leafwise(pick, places)), rows, blocks.dense)

    def normal(self, weight: Float[Array, "rows"], values: Float[Array, "rows"]) -> Normal:
        """Of the weighted fit to these values."""
        ops = backend(weight)

        def sums(matrix: Array, pick: Pick, used: Array) -> tuple[Array, ...]:
            part = pick(weight) * used
            return ops.gram(matrix, part), matrix @ (part * pick(values)), *self._by_level(matrix, pick, part)

        gram, target, *cross = self._parts.total(sums)
        if not cross:
            return Normal(gram, target)
        levels = Levels.of(self._codes, self._sizes, weight)
        of_levels = ops.bin_sums(levels.codes, [weight * values], len(levels.diagonal))[0]
        return Normal(gram, ops.xp.concatenate([target, of_levels]), levels, ops.xp.concatenate(cross))

    def fitted_variance(self, system: System) -> Float[Array, "rows"]:
        """b' H^-1 b for each row's functions b, where H is the system's matrix."""
        xp, absorbed = backend(system.inverse).xp, system.absorbed

        def of_dense(matrix: Array, pick: Pick, used: Array) -> Array:
            for code in () if absorbed is None else absorbed.levels.codes:
                matrix = matrix - system.loadings[pick(code)].T
            return xp.ones(len(matrix), matrix.dtype) @ (matrix * (system.inverse @ matrix))

        return self._parts.joined(of_dense) + (0 if absorbed is None else absorbed.fitted_variance())

    def products(self, weight: Array, others: Callable[[Pick], Array]) -> tuple[Array, Array]:
        """The weighted products of more functions, `others(pick)`, with these and with themselves."""

        def sums(matrix: Array, pick: Pick, used: Array) -> tuple[Array, ...]:
            more, part = others(pick), pick(weight) * used
            return backend(more).gram(more, part), matrix @ (more * part).T, *self._by_level(more, pick, part)

        among, *cross = self._parts.total(sums)
        return backend(among).xp.concatenate(cross), among

    def _by_level(self, matrix: Array, pick: Pick, weight: Array) -> list[Array]:
        factors = zip(self._codes, self._sizes, strict=True)
        return [backend(matrix).group_sums(pick(code), matrix, weight, size) for code, size in factors]


class BinnedMatrix:
    """Many rows, binned over the nodes of each pair of terms (Li and Wood 2020). In NumPy.

    Its cost does not grow with the size of the basis.
    """

    def __init__(self, blocks: Blocks, places: tuple) -> None:
        self._basis, (self._places,) = blocks.basis, places
        self._nodes = self._basis.functions.shape[1]
        self._parts = slices(self._places.node.shape[1], 1, BINNED_ROWS)

    def normal(self, weight: Float[np.ndarray, "rows"], values: Float[np.ndarray, "rows"]) -> Normal:
        functions, nodes = self._basis.functions, self._nodes

        def gram(rows: slice) -> np.ndarray:
            sums = np.empty((len(functions), len(functions)))
            for first, second, cell, corners in self._pairs(rows, weight[rows]):
                binned = np.zeros(nodes**2)
                for offset, share in corners:
                    np.add.at(binned[offset:], cell, share)
                products = functions[first] @ binned.reshape(nodes, nodes) @ functions[second].T
                sums[np.ix_(first, second)], sums[np.ix_(second, first)] = products, products.T
            return sums

        target = self._basis.project(self._places.bin((nodes,), weight * values))
        return Normal(over_blocks(gram, self._parts), target)

    def fitted_variance(self, system: System) -> Float[np.ndarray, "rows"]:
        functions = self._basis.functions

        def of_part(rows: slice) -> np.ndarray:
            variance = np.zeros(self._places.node[0, rows].shape)
            for first, second, cell, corners in self._pairs(rows, 1.0):
                inverse = system.inverse[np.ix_(first, second)] * (1 if first is second else 2)
                table = (functions[first].T @ inverse @ functions[second]).ravel()
                for offset, share in corners:
                    variance += share * table[offset:].take(cell)
            return variance

        return np.concatenate(in_threads(of_part, self._parts))

    def _pairs(self, rows: slice, weight: np.ndarray | float) -> Iterator[tuple]:
        """Two terms' functions, the rows' cells, and each corner's offset and weighted share."""
        nodes, (node, fraction) = self._nodes, (part[:, rows] for part in self._places)
        functions = [np.flatnonzero(member) for member in self._basis.members.T]
        for a, b in combinations_with_replacement(range(len(functions)), 2):
            cell = (node[a] - a * nodes) * nodes + (node[b] - b * nodes)
            down, across = weight * fraction[a], fraction[b]
            sides = product([(0, weight - down), (nodes, down)], [(0, 1 - across), (1, across)])
            yield functions[a], functions[b], cell, ((i + j, left * right) for (i, left), (j, right) in sides)
