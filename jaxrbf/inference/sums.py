"""The sums over the rows that the covariance needs. Rows are binned, so their cost is free of the basis."""

from functools import partial, reduce
from itertools import combinations_with_replacement, product
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxrbf.core.smooth.design import is_stranded
from jaxrbf.data.problem import Rows, Settings
from jaxrbf.inference.uncertainty import interval, spans
from jaxrbf.robust.losses import LOSSES

_BLOCK_VALUES = 2**20


class Sums(NamedTuple):
    """With b the functions, w the robustness weights and i the information."""

    means: Float[np.ndarray, "columns"]  # count b
    gram: Float[np.ndarray, "columns columns"]  # i w b b'
    meat: Float[np.ndarray, "columns columns"]  # i w b b' / prob
    signal: Float[np.ndarray, "columns"]  # i w b fitted
    pull: Float[np.ndarray, "columns"]  # i noise psi b
    information: float
    curvature: float  # i psi'
    square: float  # i psi^2


class _Placed:
    """Rows among the nodes of one term's functions."""

    def __init__(self, nodes: np.ndarray, functions: np.ndarray, x: np.ndarray) -> None:
        index, share, _ = interval(nodes.astype(float), x)
        self.functions, self.sides = functions, [(index, 1 - share), (index + 1, share)]

    def read(self, table: np.ndarray) -> Any:
        return sum(table[index] * share for index, share in self.sides)

    def project(self, values: np.ndarray) -> Any:
        binned = sum(np.bincount(index, share * values, len(self.functions)) for index, share in self.sides)
        return binned @ self.functions

    def cross(self, other: "_Placed", weight: np.ndarray) -> np.ndarray:
        nodes = len(self.functions)
        binned = np.zeros(nodes**2)
        for (row, a), (column, b) in product(self.sides, other.sides):
            np.add.at(binned, row * nodes + column, weight * a * b)
        return self.functions.T @ binned.reshape(nodes, nodes) @ other.functions


def row_sums(rows: Any, fit: Any, functions: np.ndarray, owner: np.ndarray, settings: Settings) -> Sums:
    size = max(2**16, _BLOCK_VALUES // len(settings.kinds))
    used = (start + np.flatnonzero(rows.count[start : start + size]) for start in range(0, len(rows.y), size))
    blocks = (Rows(*(column[index].astype(float) for column in rows)) for index in used)
    parts = (_block_sums(block, fit, functions, owner, settings) for block in blocks)
    return reduce(partial(jax.tree.map, np.add), parts)


def _block_sums(rows: Any, fit: Any, functions: np.ndarray, owner: np.ndarray, settings: Settings) -> Sums:
    columns, count = spans(owner), rows.count
    terms = list(map(_Placed, fit.curves.nodes, (functions[:, span] for span in columns), rows.x.T))
    for term, kind in zip(terms, settings.kinds, strict=True):
        if kind == "linear":
            count = count * ~is_stranded(term.read(term.functions[:, 0]))
    fitted = sum(map(_Placed.read, terms, fit.curves.values))
    loss = LOSSES[settings.loss]
    with np.errstate(over="ignore"):
        u = np.clip((rows.y - fit.intercept - fitted) / (fit.scale * rows.noise), -1e100, 1e100)
    weight, information = loss.weight(u, settings.tuning), count / rows.prob / rows.noise**2
    weighted = information * weight

    def project(values: np.ndarray) -> np.ndarray:
        return np.hstack([values.sum(), *(term.project(values) for term in terms)])

    def gram(weight: np.ndarray) -> np.ndarray:
        matrix = np.zeros((len(owner), len(owner)))
        matrix[0] = matrix[:, 0] = project(weight)
        for (first, a), (second, b) in combinations_with_replacement(zip(terms, columns, strict=True), 2):
            matrix[a, b] = first.cross(second, weight)
            matrix[b, a] = matrix[a, b].T
        return matrix

    return Sums(
        means=project(count),
        gram=(plain := gram(weighted)),
        meat=plain if np.all(rows.prob == 1) else gram(weighted / rows.prob),
        signal=project(weighted * fitted / fit.scale),
        pull=project(weighted * u * rows.noise),
        information=information.sum(),
        curvature=information @ loss.curvature(u, settings.tuning),
        square=information @ (weight * u) ** 2,
    )
