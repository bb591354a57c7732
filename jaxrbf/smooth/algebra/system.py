"""The penalised normal equations of all blocks, with the diagonal blocks' levels eliminated."""

from typing import Any, NamedTuple

from jaxtyping import Float

from jaxrbf.runtime.backends import Array, backend, ridge
from jaxrbf.smooth.algebra.levels import Absorbed, Levels


class System(NamedTuple):
    """The inverse of the penalised Gram matrix."""

    inverse: Float[Array, "dense dense"]  # its dense corner
    absorbed: Absorbed | None = None
    loadings: Any = None  # levels x dense: how much of each function the levels take up

    def solve(self, sides: Float[Array, "size *columns"], roughly: bool = False) -> Array:
        if self.absorbed is None:
            return self.inverse @ sides
        dense, levels = sides[: len(self.inverse)], sides[len(self.inverse) :]
        dense = self.inverse @ (dense - self.loadings.T @ levels)
        levels = self.absorbed.solve(levels.reshape(len(levels), -1), roughly).reshape(levels.shape)
        return backend(dense).xp.concatenate([dense, levels - self.loadings @ dense])

    def edf(self, penalty: Float[Array, "size"], constraint: Array | None = None) -> Float[Array, "size"]:
        """Each coefficient's effective degrees of freedom: its part of the trace of the hat matrix."""
        xp, size = backend(self.inverse).xp, len(self.inverse)
        edf = 1 - penalty[:size] * xp.diagonal(self.inverse)
        if constraint is not None:
            corner = self.inverse[: len(constraint), : len(constraint)]
            edf -= xp.pad((constraint * corner).sum(axis=1), (0, size - len(constraint)))
        if (levels := self.absorbed) is None:
            return edf
        through_dense = (self.loadings @ self.inverse * self.loadings).sum(axis=1)
        return xp.concatenate([edf, levels.information * levels.variances - levels.penalty * through_dense])


class Normal(NamedTuple):
    """The normal equations, with no penalty."""

    gram: Float[Array, "dense dense"]
    target: Float[Array, "size"]
    levels: Levels | None = None
    cross: Any = None  # levels x dense

    def times(self, coefficients: Float[Array, "size"]) -> Float[Array, "size"]:
        if self.levels is None:
            return self.gram @ coefficients
        dense, levels = coefficients[: len(self.gram)], coefficients[len(self.gram) :]
        of_levels = self.cross @ dense + self.levels.times(levels[:, None])[:, 0]
        return backend(dense).xp.concatenate([self.gram @ dense + levels @ self.cross, of_levels])

    def factor(self, penalty: Float[Array, "size"], constraint: Array | None = None) -> System:
        ops, size = backend(self.gram), len(self.gram)
        matrix = with_penalty(self.gram, penalty[:size])
        if constraint is not None:
            matrix += ops.xp.pad(with_penalty(constraint, 0), (0, size - len(constraint)))
        if self.levels is None:
            return System(ops.inverse(matrix))
        absorbed = self.levels.penalised(penalty[size:])
        loadings = absorbed.solve(self.cross)
        return System(ops.inverse(matrix - absorbed.taken(self.cross, loadings)), absorbed, loadings)


def with_penalty(gram: Float[Array, "*fits size size"], penalty: Any) -> Float[Array, "*fits size size"]:
    """For weights that add up to about 1. A ridge is added, which steers steps but not where they end."""
    xp, least = backend(gram).xp, ridge(gram.dtype)
    added = xp.asarray(penalty + least * 1e-4, gram.dtype)[..., None] + least * gram
    return gram + added * xp.eye(gram.shape[-1], dtype=gram.dtype)
