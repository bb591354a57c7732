"""Products of the functions at many rows, through tables over the nodes of each pair of terms. In NumPy.

Their cost does not grow with the size of the basis.
"""

from collections.abc import Iterator
from itertools import combinations_with_replacement, product

import numpy as np
from jaxtyping import Float

from jaxrbf.smooth.tables import Basis, Places

BLOCK_ROWS = 2**17  # enough to pay for a table of nodes x nodes


def are_many(basis: Basis, rows: int) -> bool:
    return rows > 8 * basis.functions.shape[1]


def gram(basis: Basis, places: Places, weight: Float[np.ndarray, "rows"]) -> Float[np.ndarray, "size size"]:
    size, nodes = basis.functions.shape
    sums = np.empty((size, size))
    for first, second, cell, corners in _pairs(basis, places, weight):
        binned = np.zeros(nodes**2)
        for offset, share in corners:
            np.add.at(binned[offset:], cell, share)
        own = basis.functions[first] @ binned.reshape(nodes, nodes) @ basis.functions[second].T
        sums[np.ix_(first, second)], sums[np.ix_(second, first)] = own, own.T
    return sums


def quadratic(
    basis: Basis, places: Places, matrix: Float[np.ndarray, "size size"]
) -> Float[np.ndarray, "rows"]:
    """b' matrix b for each row's functions b, and a symmetric matrix."""
    values = np.zeros(places.node.shape[1])
    for first, second, cell, corners in _pairs(basis, places, 1.0):
        own = matrix[np.ix_(first, second)] * (1 if first is second else 2)
        table = (basis.functions[first].T @ own @ basis.functions[second]).ravel()
        for offset, share in corners:
            values += share * table[offset:].take(cell)
    return values


def _pairs(basis: Basis, places: Places, weight: np.ndarray | float) -> Iterator[tuple]:
    """Each term's functions, the rows' cells, and the offset and weighted share of each corner of a cell."""
    nodes = basis.functions.shape[1]
    owned = [np.flatnonzero(basis.owner == term) for term in range(len(places.node))]
    for a, b in combinations_with_replacement(range(len(owned)), 2):
        cell = (places.node[a] - a * nodes) * nodes + (places.node[b] - b * nodes)
        down, across = weight * places.share[a], places.share[b]
        sides = product([(0, weight - down), (nodes, down)], [(0, 1 - across), (1, across)])
        yield owned[a], owned[b], cell, ((i + j, left * right) for (i, left), (j, right) in sides)
