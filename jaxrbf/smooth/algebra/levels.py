"""The equations of the levels of random and large factors, in time and memory linear in their number.

One factor's matrix is diagonal. Several are joined by the rows that they share: the largest is eliminated,
and conjugate gradients solve for the rest.
"""

from itertools import accumulate, combinations, permutations
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxrbf.runtime.backends import Array, backend, ridge
from jaxrbf.smooth.algebra.interpolation import shifted

_SWEEPS = 2  # of belief propagation
_STEPS, _ENOUGH = 60, 1e-6  # of conjugate gradients


class Levels(NamedTuple):
    """The Gram matrix of the levels, which are numbered on from factor to factor. The largest comes first."""

    codes: Int[Array, "factors rows"]
    weight: Float[Array, "rows"]
    diagonal: Float[Array, "levels"]
    across: Any  # the rest, as a sparse matrix; None for one factor
    shared: Any  # factors x factors x rows: the weight of the rows that have both of a row's levels
    later: Any  # 1 for each level beyond the first factor's

    @classmethod
    def of(cls, codes: list[Int[Array, "rows"]], sizes: list[int], weight: Float[Array, "rows"]) -> "Levels":
        ops, starts = backend(weight), [*accumulate(sizes, initial=0)]
        xp, total = ops.xp, starts.pop()
        index = xp.stack([code + start for code, start in zip(codes, starts, strict=True)])
        diagonal = ops.bin_sums(index, [weight], total)[0]
        if len(codes) == 1:
            return cls(index, weight, diagonal, None, None, None)
        first, second = np.array([*permutations(range(len(codes)), 2)], np.int32).T
        across = ops.sparse(index[first].ravel(), index[second].ravel(), xp.tile(weight, len(first)), total)
        shared = [[0 * weight] * len(codes) for _ in codes]
        for j, k in combinations(range(len(codes)), 2):
            shared[j][k] = shared[k][j] = _in_cell(codes[j], codes[k], weight)
        later = (xp.arange(total) >= sizes[0]).astype(weight.dtype)
        return cls(index, weight, diagonal, across, xp.stack([*map(xp.stack, shared)]), later)

    def times(self, values: Float[Array, "levels columns"]) -> Float[Array, "levels columns"]:
        product = self.diagonal[:, None] * values
        return product if self.across is None else product + self.across @ values

    def penalised(self, penalty: Float[Array, "levels"]) -> "Absorbed":
        ops, information = backend(penalty), self.diagonal
        penalty = penalty + ridge(penalty.dtype) * (self.diagonal + 1 / len(self.diagonal))
        if self.across is not None:
            # Belief propagation: a row says less of one of its levels the less is known of its others.
            useful = ops.xp.ones_like(self.shared[0])
            for _ in range(_SWEEPS):
                elsewhere = ops.take(information, self.codes) - self.shared * useful
                variances = 1 / (ops.xp.maximum(elsewhere, 0) + ops.take(penalty, self.codes))
                useful = 1 / (1 + (self.shared * variances).sum(axis=1))
                information = ops.bin_sums(self.codes, [self.weight * useful], len(penalty))[0]
        return Absorbed(self, penalty, information)


class Absorbed(NamedTuple):
    """The same with the penalty: the matrix A by which the levels are eliminated."""

    levels: Levels
    penalty: Float[Array, "levels"]
    information: Float[Array, "levels"]  # about each, with the other factors' effects unknown

    @property
    def variances(self) -> Float[Array, "levels"]:
        """The diagonal of the inverse: exact for one factor, and nearly so for several."""
        return 1 / (self.information + self.penalty)

    @property
    def conditional_variances(self) -> Float[Array, "levels"]:
        """The same, if the other factors' effects were known."""
        return 1 / (self.levels.diagonal + self.penalty)

    def fitted_variance(self) -> Float[Array, "rows"]:
        """The variance of the sum of each row's effects."""
        take, (codes, _, _, across, shared, _) = backend(self.penalty).take, self.levels
        first = take(self.conditional_variances, codes[0])
        if across is None:
            return first
        return first + ((1 - shared[0, 1:] * first) ** 2 * take(self.variances, codes[1:])).sum(axis=0)

    def times(self, values: Float[Array, "levels columns"]) -> Float[Array, "levels columns"]:
        return self.levels.times(values) + self.penalty[:, None] * values

    def taken(self, cross: Float[Array, "levels dense"], loadings: Array) -> Float[Array, "dense dense"]:
        """C' A^-1 C: what the levels take of the dense functions' information, given L = `solve(C)`.

        An inexact L makes 2 C'L - L'AL too small, never too large, so what is left stays positive definite.
        """
        product = loadings.T @ (2 * cross - self.times(loadings))
        return (product + product.T) / 2

    def solve(self, sides: Float[Array, "levels columns"], roughly: bool = False) -> Array:
        """`roughly`, it is a linear function, which JAX can transpose."""
        ops, levels = backend(sides), self.levels
        if levels.across is None:
            return self.conditional_variances[:, None] * sides
        first = (self.conditional_variances * (1 - levels.later))[:, None]
        later = (self.variances * levels.later)[:, None]

        def guess(rest: Array) -> Array:
            return later * rest - first * (levels.across @ (later * rest))

        def step(last: _Conjugate) -> _Conjugate:
            image = self.times(last.direction)
            length = last.size / ((last.direction * image).sum(axis=0) + tiny)
            rest = last.rest - length * image
            size = (later * rest**2).sum(axis=0)
            direction = guess(rest) + size / (last.size + tiny) * last.direction
            return _Conjugate(last.solution + length * last.direction, rest, direction, size, last.steps + 1)

        solution, tiny = first * sides, np.finfo(sides.dtype).tiny ** 0.5
        rest = sides - self.times(solution)
        if roughly:
            return solution + guess(rest)
        size = (later * rest**2).sum(axis=0)
        enough = max(_ENOUGH, np.finfo(sides.dtype).eps ** 0.5) ** 2 * (size + (solution * sides).sum(axis=0))
        start = _Conjugate(solution, rest, guess(rest), size, ops.xp.asarray(0))
        return ops.while_loop(lambda at: (at.size > enough).any() & (at.steps < _STEPS), step, start).solution


class _Conjugate(NamedTuple):
    solution: Float[Array, "levels columns"]
    rest: Float[Array, "levels columns"]
    direction: Float[Array, "levels columns"]
    size: Float[Array, "columns"]  # of the rest, under the preconditioner
    steps: Int[Array, ""]


def _in_cell(first: Int[Array, "rows"], second: Int[Array, "rows"], weight: Array) -> Float[Array, "rows"]:
    ops = backend(weight)
    order = ops.xp.lexsort((first, second))
    ordered = ops.xp.stack([first[order], second[order]])
    new = (ordered != shifted(ordered)).any(axis=0) & (np.arange(len(order)) > 0)
    cell = new.cumsum()[ops.xp.argsort(order)]
    return ops.take(ops.bin_sums(cell, [weight], len(cell))[0], cell)
